#ifndef AUTOPAR_LIB_PASSES_BUCKET_CHAIN_H
#define AUTOPAR_LIB_PASSES_BUCKET_CHAIN_H

#include "autopar/Dialect/Dist.h"

namespace autopar {

/// A reduction in the backward pass or the update, with the ops that only finish it.
struct Chain {
  /// The first is the reduction. Each of the others is the one user of the one before.
  SmallVector<Operation *> ops;
  /// Of a typical rank's operand.
  int64_t bytes = 0;
  /// Chains with equal keys may share a bucket.
  std::string key;
  /// Whether it reduces a gradient over ranks that split the batch.
  bool isGradient = false;
};

/// In the order of their reductions.
std::vector<Chain> findChains(Block &block, dist::Layouts &layouts);

/// Makes the parameters' gradients travel as `element`, unless they are f64.
void convertReductions(Block &block, dist::Layouts &layouts, Type element);

/// Turns each gradient's all-reduce that spans machines into a reduce-scatter within each, an
/// all-reduce across them and an all-gather. Returns whether there were any.
bool splitByMachine(Block &block, dist::Layouts &layouts, int64_t ranksPerMachine);

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_BUCKET_CHAIN_H
