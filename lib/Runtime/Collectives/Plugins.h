#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_PLUGINS_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_PLUGINS_H

#include "Runtime/Collectives/Torchrun/Group.h"
#include "autopar/Runtime/Wire.h"

#include <memory>
#include <optional>

// Wires from libraries in the runtime's folder, which are loaded only when asked for.

namespace autopar {

/// All processes of the communicator call it.
std::shared_ptr<Wire> createMpiWire(std::optional<int64_t> communicator, double timeoutSeconds);
/// All processes of the group call it.
std::shared_ptr<Wire> createGlooWire(torchrun::Group &group, double timeoutSeconds);

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_PLUGINS_H
