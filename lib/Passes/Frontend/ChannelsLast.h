#ifndef AUTOPAR_LIB_PASSES_FRONTEND_CHANNELSLAST_H
#define AUTOPAR_LIB_PASSES_FRONTEND_CHANNELSLAST_H

#include "autopar/Dialect/Ops.h"

namespace autopar {

/// Moves the transposes whose results are in `pending` behind their users, as far as those can
/// work in any order of dimensions.
void sinkTransposes(Block &block, DenseSet<Value> pending);

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_FRONTEND_CHANNELSLAST_H
