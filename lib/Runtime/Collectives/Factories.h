#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_FACTORIES_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_FACTORIES_H

#include "Runtime/Collectives/TcpStore/Group.h"
#include "autopar/Runtime/Collectives/World.h"

namespace autopar {

// The wires and the worlds among which createWorld chooses.

/// A job whose processes have one rank each. `name` is the wire's in errors.
std::unique_ptr<World> createWireWorld(std::shared_ptr<Wire> wire, const std::string &name,
                                       int numRanks, int64_t pieceBytes, double timeoutSeconds);
/// A job whose processes have one GPU each. `hosts`, a wire's world, carries start-up messages and
/// errors. It may be null if the options have an NCCL communicator.
std::unique_ptr<World> createNcclWorld(std::unique_ptr<World> hosts, const WorldOptions &options,
                                       int numRanks, double timeoutSeconds);
/// Makes the ascending `gpuRanks` of a world of CPUs GPUs. `chosen` is this process's ordinal.
std::unique_ptr<World> addGpus(std::unique_ptr<World> hosts, const std::vector<int> &gpuRanks,
                               std::optional<int> chosen);

/// A wire on which each message is a key of the store. It suits start-up messages and errors, and
/// nothing larger.
std::shared_ptr<Wire> createStoreWire(tcpstore::Group group);

// These two come from libraries in the runtime's folder, which are loaded only when asked for.

/// All processes of the communicator call it.
std::shared_ptr<Wire> createMpiWire(std::optional<int64_t> communicator, double timeoutSeconds);
/// All processes of the group call it.
std::shared_ptr<Wire> createGlooWire(tcpstore::Group &group, double timeoutSeconds);

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_FACTORIES_H
