#ifndef AUTOPAR_LIB_PASSES_SPMD_BUCKET_CHAIN_H
#define AUTOPAR_LIB_PASSES_SPMD_BUCKET_CHAIN_H

#include "autopar/Dialect/Dist.h"

namespace autopar {

/// A reduction in the backward pass or the update, with the ops that only finish it.
struct Chain {
  /// The first is the reduction. Each of the others is the one user of the one before.
  SmallVector<Operation *> ops;
  /// The bytes of a typical rank's operand.
  int64_t bytes = 0;
  /// Chains with equal keys may share a bucket.
  std::string key;
  /// Whether it reduces a gradient over ranks that split the batch.
  bool isGradient = false;
};

/// In the order of their reductions.
std::vector<Chain> findChains(Block &block, dist::Layouts &layouts);

/// Whether the op reduces a gradient over ranks that split the batch.
bool reducesGradient(Operation *op, dist::Layouts &layouts);

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_SPMD_BUCKET_CHAIN_H
