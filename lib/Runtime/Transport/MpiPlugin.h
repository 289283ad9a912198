#ifndef AUTOPAR_LIB_RUNTIME_TRANSPORT_MPIPLUGIN_H
#define AUTOPAR_LIB_RUNTIME_TRANSPORT_MPIPLUGIN_H

#include "autopar/Runtime/Wire.h"

#include <memory>
#include <optional>

namespace autopar {

/// Loads libautopar_mpi from the runtime's folder. All processes of the communicator call it.
std::shared_ptr<Wire> createMpiWire(std::optional<int64_t> communicator, double timeoutSeconds);

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_TRANSPORT_MPIPLUGIN_H
