#include "autopar/Core/File.h"
#include "autopar/Planner/Cost.h"
#include "autopar/Strategy/GpuModels.h"
#include "autopar/Strategy/Targets.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Host.h"
#include "autopar/Support/Launcher.h"
#include "autopar/Support/Text.h"

#include <filesystem>
#include <unistd.h>

namespace autopar {

std::optional<int> findLauncherSize() {
  if (std::optional<Launcher> launcher = findLauncher(); launcher && launcher->numProcesses > 1)
    return std::min(launcher->numProcesses, Mesh::maxRanks);
  return std::nullopt;
}

/// Nothing is measured, so that compiling twice gives the same plan.
static Cluster describeThisNode() {
  Cluster cluster{.nodes = {{"localhost"}}};
  int cores = getNumHostThreads();
  double flops = 40e9;
  if (getHostArchitecture() == "x86_64")
    flops = hasCpuFeature("avx512f") ? 160e9 : hasCpuFeature("avx2") ? 80e9 : 20e9;
  double memory =
      static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGE_SIZE));
  Cluster::Figures core = {flops / 8,      flops, multipliesBf16() ? 2 * flops : flops,
                           memory / cores, 13e9,  26e9,
                           flops / 4};
  for (int number = 0; number < cores; ++number)
    cluster.devices.push_back({0, number, core});
  cluster.intraLink.bandwidth = 10e9;
  cluster.ring = {2e-6, 1e-6, 30e-6};
  return cluster;
}

/// CPUs beside built-in GPUs are taken to be this node's, and to be in the first node.
static Cluster describeBuiltIn(const GpuModel &model, DeviceTypes wanted, int numRanks) {
  Cluster cluster = describeNodes(model, numRanks);
  if (wanted == DeviceTypes::Both) {
    std::vector<Cluster::Device> cores = describeThisNode().devices;
    cluster.devices.insert(cluster.devices.begin(), cores.begin(), cores.end());
  }
  return cluster;
}

/// A file wins over a built-in cluster of its name.
static Cluster readCluster(const std::string &name, DeviceTypes wanted, int numRanks) {
  bool wantsGpus = wanted != DeviceTypes::Cpus;
  std::error_code ignored;
  bool isFile =
      std::filesystem::exists(name, ignored) && !std::filesystem::is_directory(name, ignored);
  if (const GpuModel *model = isFile ? nullptr : findGpuModel(name)) {
    if (!wantsGpus)
      throw Error(quote(name) + " has only GPUs, which need the target 'cuda'");
    return describeBuiltIn(*model, wanted, numRanks);
  }
  if (wantsGpus && name.find_first_of("./") == std::string::npos &&
      !std::filesystem::exists(name, ignored))
    throw Error(quote(name) + " is neither a file nor a built-in cluster (" +
                joinWith(getGpuModelNames(), ", ") + ")" + suggest(name, getGpuModelNames()));
  return parseCluster(readFile(name, maxSettingsBytes), name, wanted);
}

Cluster findCluster(const proto::Strategy &strategy) {
  DeviceTypes wanted = isMixed(strategy)   ? DeviceTypes::Both
                       : hasGpus(strategy) ? DeviceTypes::Gpus
                                           : DeviceTypes::Cpus;
  int numRanks = std::max(Mesh::parse(strategy.mesh()).getNumRanks(),
                          static_cast<int>(strategy.auto_().devices()));
  if (strategy.cluster().empty())
    return hasGpus(strategy) ? describeBuiltIn(*findGpuModel("a100"), wanted, numRanks)
                             : describeThisNode();
  return withContext("cluster", [&] { return readCluster(strategy.cluster(), wanted, numRanks); });
}

} // namespace autopar
