#ifndef AUTOPAR_LIB_PASSES_SPMD_BUCKET_WEIGHTGATHERS_H
#define AUTOPAR_LIB_PASSES_SPMD_BUCKET_WEIGHTGATHERS_H

#include "autopar/Dialect/Dist.h"

namespace autopar {

/// Puts neighbouring all-gathers of weights into buckets: those of a repeated block under ZeRO-3,
/// and those that follow the update.
void groupWeightGathers(Block &block, dist::Layouts &layouts);

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_SPMD_BUCKET_WEIGHTGATHERS_H
