#ifndef AUTOPAR_LIB_DIALECT_AP_SPLAT_H
#define AUTOPAR_LIB_DIALECT_AP_SPLAT_H

#include "autopar/Dialect/Ops.h"

namespace autopar::ap {

/// Moving the elements of a constant whose elements are all equal gives another.
inline OpFoldResult foldSplat(Attribute input, RankedTensorType type) {
  auto splat = dyn_cast_if_present<SplatElementsAttr>(input);
  return splat && type.getNumElements() > 0 ? splat.resizeSplat(type) : nullptr;
}

} // namespace autopar::ap

#endif // AUTOPAR_LIB_DIALECT_AP_SPLAT_H
