#ifndef AUTOPAR_STRATEGY_GPUMODELS_H
#define AUTOPAR_STRATEGY_GPUMODELS_H

#include "autopar/Strategy/Cluster.h"

namespace autopar {

/// A GPU that has a built-in description, with the links of its usual node.
struct GpuModel {
  std::string name;
  Cluster::Figures figures;
  /// The nominal bandwidths in one direction of a GPU's NVLink and of its own NIC.
  double nvlinkBandwidth, networkBandwidth;
  /// Whether the node's NVSwitches can add (NVLink SHARP).
  bool switchReduces;

  /// Gives a cluster the links of this GPU's node.
  void connect(Cluster &cluster) const;
};

/// The name may be in any letter case. Returns null if it is unknown.
const GpuModel *findGpuModel(std::string_view name);
std::vector<std::string> getGpuModelNames();

/// As many nodes of eight GPUs as hold `numGpus`.
Cluster describeNodes(const GpuModel &model, int numGpus);

} // namespace autopar

#endif // AUTOPAR_STRATEGY_GPUMODELS_H
