#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_TORCHRUN_STOREWIRE_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_TORCHRUN_STOREWIRE_H

#include "Group.h"
#include "autopar/Runtime/Wire.h"

#include <memory>

namespace autopar::torchrun {

/// A wire on which each message is a key of the store. It suits start-up messages and errors, and
/// nothing larger.
std::shared_ptr<Wire> createStoreWire(Group group);

} // namespace autopar::torchrun

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_TORCHRUN_STOREWIRE_H
