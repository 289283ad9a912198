#ifndef AUTOPAR_LIB_SHARDING_ROLES_H
#define AUTOPAR_LIB_SHARDING_ROLES_H

#include "autopar/Sharding/Mesh.h"

namespace autopar {

/// The role that an axis of this name has in any mesh.
AxisRole findRole(std::string_view name);

} // namespace autopar

#endif // AUTOPAR_LIB_SHARDING_ROLES_H
