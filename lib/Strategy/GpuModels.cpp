// The SXM cards of NVIDIA's HGX and DGX nodes. Rates are the data sheets', without sparsity. The
// best matmul rates are from the search over shapes in Stas Bekman's "Machine Learning
// Engineering".

#include "autopar/Strategy/GpuModels.h"

#include "autopar/Support/Text.h"

#include <algorithm>
#include <array>

namespace autopar {

static const auto &getGpuModels() {
  constexpr Cluster::Figures a100 = {.flops64 = 19.5e12,
                                     .flops32 = 19.5e12,
                                     .flops16 = 312e12,
                                     .memoryBytes = 80 * 0x1p30,
                                     .memoryBandwidth = 2039e9,
                                     .operations = 19.5e12 / 2,
                                     .multiprocessors = 108,
                                     .bestMatmulShare = 271.2 / 312};
  constexpr Cluster::Figures h100 = {.flops64 = 67e12,
                                     .flops32 = 67e12,
                                     .flops16 = 989e12,
                                     .memoryBytes = 80 * 0x1p30,
                                     .memoryBandwidth = 3350e9,
                                     .operations = 67e12 / 2,
                                     .multiprocessors = 132,
                                     .bestMatmulShare = 794.5 / 989};
  constexpr Cluster::Figures b200 = {.flops64 = 37e12,
                                     .flops32 = 75e12,
                                     .flops16 = 2250e12,
                                     .memoryBytes = 179 * 0x1p30,
                                     .memoryBandwidth = 7700e9,
                                     .operations = 75e12 / 2,
                                     .multiprocessors = 148,
                                     .bestMatmulShare = 1745.0 / 2250};
  Cluster::Figures h200 = h100;
  h200.memoryBytes = 140 * 0x1p30;
  h200.memoryBandwidth = 4800e9;
  static const std::array models{
      GpuModel{"a100", a100, 300e9, 25e9, false}, GpuModel{"h100", h100, 450e9, 50e9, true},
      GpuModel{"h200", h200, 450e9, 50e9, true}, GpuModel{"b200", b200, 900e9, 50e9, true}};
  return models;
}

void GpuModel::connect(Cluster &cluster) const {
  cluster.intraLink.bandwidth = nvlinkBandwidth;
  cluster.interLink.bandwidth = networkBandwidth;
  cluster.switchReduces = switchReduces;
}

const GpuModel *findGpuModel(std::string_view name) {
  const auto &models = getGpuModels();
  const auto *found = std::ranges::find(models, toLower(trim(name)), &GpuModel::name);
  return found == models.end() ? nullptr : found;
}

std::vector<std::string> getGpuModelNames() {
  std::vector<std::string> names;
  for (const GpuModel &model : getGpuModels())
    names.push_back(model.name);
  return names;
}

Cluster describeNodes(const GpuModel &model, int numGpus) {
  constexpr int each = 8;
  int nodes = (numGpus + each - 1) / each;
  Cluster cluster;
  for (int node = 0; node < nodes; ++node) {
    cluster.nodes.push_back({nodes == 1 ? "localhost" : "node" + std::to_string(node)});
    for (int local = 0; local < each; ++local)
      cluster.devices.push_back({node, local, model.figures, /*isGpu=*/true});
  }
  model.connect(cluster);
  return cluster;
}

} // namespace autopar
