#ifndef AUTOPAR_LIB_PASSES_PROPAGATION_EQUALSPLITS_H
#define AUTOPAR_LIB_PASSES_PROPAGATION_EQUALSPLITS_H

#include "autopar/Dialect/Ops.h"

namespace autopar {

/// Rewrites slices that cut a dimension into equal pieces, and concats of equal pieces, so that
/// they index a major factor and leave the minor one free to be split.
void exposeEqualSplits(Block &block);

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_PROPAGATION_EQUALSPLITS_H
