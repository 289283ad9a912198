#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_WIREWORLD_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_WIREWORLD_H

#include "autopar/Runtime/Collectives/World.h"

namespace autopar {

/// A job whose processes have one rank each. `name` is the wire's in errors.
std::unique_ptr<World> createWireWorld(std::shared_ptr<Wire> wire, const std::string &name,
                                       int numRanks, int64_t pieceBytes, double timeoutSeconds);

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_WIREWORLD_H
