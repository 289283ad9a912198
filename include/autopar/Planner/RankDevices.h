#ifndef AUTOPAR_PLANNER_RANKDEVICES_H
#define AUTOPAR_PLANNER_RANKDEVICES_H

#include "autopar/Strategy/Cluster.h"

namespace autopar {

/// Whether two devices are of one type, with figures within a few percent of each other.
bool areAlike(const Cluster::Device &a, const Cluster::Device &b);

/// Which of a cluster's devices each rank has. Ranks on GPUs take those in order, and ranks on CPUs
/// divide the cores evenly.
struct RankDevices {
  /// What some ranks with devices that are alike have.
  struct Kind {
    bool isGpu = false;
    /// Those of the weakest of the devices.
    Cluster::Figures figures;
    /// The devices of each rank: a GPU, several cores, or a part of one.
    double count = 1;
    int numRanks = 0;
  };

  /// `isOnGpu` has an entry for each rank. Throws Error if the cluster has too few GPUs.
  RankDevices(const Cluster &cluster, const std::vector<bool> &isOnGpu);

  std::vector<Kind> kinds;
  /// For each rank, its first device and its index in `kinds`. Rank 0 has kind 0.
  std::vector<int> deviceOf, kindOf;
};

} // namespace autopar

#endif // AUTOPAR_PLANNER_RANKDEVICES_H
