#ifndef AUTOPAR_STRATEGY_TARGETS_H
#define AUTOPAR_STRATEGY_TARGETS_H

#include "autopar/Sharding/Mesh.h"
#include "autopar/strategy.pb.h"

// What `target` says of the ranks' devices. The strategy must be complete, or have no target.

namespace autopar {

/// Whether any rank is a GPU.
bool hasGpus(const proto::Strategy &strategy);
/// Whether some ranks are CPUs and others GPUs.
bool isMixed(const proto::Strategy &strategy);
/// Whether a rank is a GPU. `mesh` is the strategy's, with or without a time axis.
bool isOnGpu(const proto::Strategy &strategy, const Mesh &mesh, int rank);

} // namespace autopar

#endif // AUTOPAR_STRATEGY_TARGETS_H
