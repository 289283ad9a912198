#include "autopar/Core/File.h"
#include "autopar/Planner/Cost.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Host.h"
#include "autopar/Support/Launcher.h"

#include <unistd.h>

namespace autopar {

std::optional<int> findLauncherSize() {
  if (std::optional<Launcher> launcher = findLauncher(); launcher && launcher->numProcesses > 1)
    return std::min(launcher->numProcesses, Mesh::maxRanks);
  return std::nullopt;
}

/// Nothing is measured, so that compiling twice gives the same plan.
static Cluster describeThisNode() {
  Cluster cluster;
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

/// Describes nodes with eight A100s of 80 GiB each.
static Cluster describeGpus(int count) {
  constexpr int each = 8;
  Cluster cluster{.hasGpus = true};
  for (int number = 0; number < count; ++number)
    cluster.devices.push_back(
        {number / each, number % each, {19.5e12, 19.5e12, 312e12, 80 * 0x1p30, 2e12, 2e12, 1e13}});
  cluster.intraLink.bandwidth = 240e9;
  return cluster;
}

Cluster findCluster(const proto::Strategy &strategy) {
  bool wantsGpus = strategy.target() == "cuda";
  if (const std::string &path = strategy.cluster(); !path.empty()) {
    try {
      return parseCluster(readFile(path, maxSettingsBytes), path, wantsGpus);
    } catch (const Error &error) {
      throw Error(std::string("cluster: ") + error.what());
    }
  }
  Cluster cluster = wantsGpus ? describeGpus(std::max(Mesh::parse(strategy.mesh()).getNumRanks(),
                                                      static_cast<int>(strategy.auto_().devices())))
                              : describeThisNode();
  int nodes = cluster.devices.back().node + 1;
  for (int number = 0; number < nodes; ++number)
    cluster.nodes.push_back({nodes == 1 ? "localhost" : "node" + std::to_string(number)});
  return cluster;
}

} // namespace autopar
