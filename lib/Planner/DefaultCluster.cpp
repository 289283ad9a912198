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

static Cluster::Figures describeCore(double flops, bool hasBf16, double memoryBytes) {
  return {flops / 8, flops, hasBf16 ? 2 * flops : flops, memoryBytes, 13e9, 26e9, flops / 4};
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
  Cluster::Figures core = describeCore(flops, multipliesBf16(), memory / cores);
  for (int number = 0; number < cores; ++number)
    cluster.devices.push_back({0, number, core});
  cluster.intraLink.bandwidth = 10e9;
  cluster.ring = {2e-6, 1e-6, 30e-6};
  return cluster;
}

/// The CPUs beside built-in GPUs are nominal ones in the first node. They are not this node's,
/// since the processes on all nodes must come to the same plan.
static Cluster describeBuiltIn(const GpuModel &model, const proto::Strategy &strategy) {
  constexpr int coresPerRank = 16;
  int numRanks = std::max(Mesh::parse(strategy.mesh()).getNumRanks(),
                          static_cast<int>(strategy.auto_().devices()));
  Cluster cluster = describeNodes(model, numRanks);
  if (!isMixed(strategy))
    return cluster;
  int64_t onCpus =
      std::max(numRanks / strategy.target_size(), 1) * std::ranges::count(strategy.target(), "cpu");
  std::vector<Cluster::Device> cores;
  for (int64_t number = 0; number < onCpus * coresPerRank; ++number)
    cores.push_back({0, number, describeCore(80e9, /*hasBf16=*/false, 4 * 0x1p30)});
  cluster.devices.insert(cluster.devices.begin(), cores.begin(), cores.end());
  return cluster;
}

/// A file wins over a built-in cluster of its name.
static Cluster readCluster(const proto::Strategy &strategy) {
  const std::string &name = strategy.cluster();
  bool wantsGpus = hasGpus(strategy);
  std::error_code ignored;
  bool isFile =
      std::filesystem::exists(name, ignored) && !std::filesystem::is_directory(name, ignored);
  if (const GpuModel *model = isFile ? nullptr : findGpuModel(name)) {
    if (!wantsGpus)
      throw Error(quote(name) + " has only GPUs, which need the target 'cuda'");
    return describeBuiltIn(*model, strategy);
  }
  if (wantsGpus && name.find_first_of("./") == std::string::npos &&
      !std::filesystem::exists(name, ignored))
    throw Error(quote(name) + " is neither a file nor a built-in cluster (" +
                joinWith(getGpuModelNames(), ", ") + ")" + suggest(name, getGpuModelNames()));
  DeviceTypes wanted = wantsGpus ? DeviceTypes::Gpus : DeviceTypes::Cpus;
  return parseCluster(readFile(name, maxSettingsBytes), name,
                      isMixed(strategy) ? DeviceTypes::Both : wanted);
}

Cluster findCluster(const proto::Strategy &strategy) {
  if (strategy.cluster().empty())
    return hasGpus(strategy) ? describeBuiltIn(*findGpuModel("a100"), strategy)
                             : describeThisNode();
  return withContext("cluster", [&] { return readCluster(strategy); });
}

} // namespace autopar
