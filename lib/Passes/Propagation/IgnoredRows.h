#ifndef AUTOPAR_LIB_PASSES_PROPAGATION_IGNOREDROWS_H
#define AUTOPAR_LIB_PASSES_PROPAGATION_IGNOREDROWS_H

#include "autopar/Dialect/Ops.h"

namespace autopar {

/// Moves the ops that `value` needs before `op`, on which it must not depend.
void hoistBefore(Value value, Operation *op);

/// If the loss drops some rows of the head, as it does those whose label is ignored, gives the head
/// a mask that leaves them out. Returns the head, which may be a new op.
ap::DotOp maskIgnoredRows(ap::DotOp head);

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_PROPAGATION_IGNOREDROWS_H
