#ifndef AUTOPAR_PLANNER_MAPPER_H
#define AUTOPAR_PLANNER_MAPPER_H

#include "autopar/Strategy/Mapping.h"
#include "autopar/executable.pb.h"

#include <span>

namespace autopar {

/// For each rank, the bytes that it sends to each other in a step.
using Traffic = std::vector<std::map<int, double>>;

/// Reductions and gathers are taken to run in rings.
Traffic findTraffic(const proto::Executable &executable);

/// The sum, over all pairs of ranks, of their bytes over the bandwidth of their devices' link.
double getTransferSeconds(const Traffic &traffic, const Cluster &cluster,
                          std::span<const int> devices);

/// Gives each rank one of `usable`, of which there are enough, such that that sum is small. It is
/// never larger than with the ranks in order. With `keepsKinds`, a rank gets a device like the one
/// that it has in that order.
std::vector<int> placeRanks(const Traffic &traffic, const Cluster &cluster,
                            std::span<const int> usable, bool keepsKinds = false);

/// The devices that CUDA_VISIBLE_DEVICES leaves on each node. Throws Error.
std::vector<int> findUsableDevices(const Cluster &cluster);

/// Throws Error if there are too few devices.
Mapping mapRanks(const proto::Executable &executable, const Cluster &cluster);

} // namespace autopar

#endif // AUTOPAR_PLANNER_MAPPER_H
