#ifndef AUTOPAR_LIB_PASSES_SPMD_BUCKET_REDUCTIONS_H
#define AUTOPAR_LIB_PASSES_SPMD_BUCKET_REDUCTIONS_H

#include "autopar/Dialect/Dist.h"

namespace autopar {

/// Makes the parameters' gradients travel as `element`, unless they are f64.
void convertReductions(Block &block, dist::Layouts &layouts, Type element);

/// Turns each gradient's all-reduce that spans nodes into a reduce-scatter within each, an
/// all-reduce across them and an all-gather. Returns whether there were any.
bool splitByNode(Block &block, dist::Layouts &layouts, int64_t ranksPerNode);

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_SPMD_BUCKET_REDUCTIONS_H
