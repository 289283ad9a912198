#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCLWORLD_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCLWORLD_H

#include "autopar/Runtime/Collectives/World.h"

namespace autopar {

/// A job whose processes have one GPU each. `hosts`, a wire's world, carries start-up messages and
/// errors. It may be null if the options have an NCCL communicator.
std::unique_ptr<World> createNcclWorld(std::unique_ptr<World> hosts, const WorldOptions &options,
                                       int numRanks, double timeoutSeconds);

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCLWORLD_H
