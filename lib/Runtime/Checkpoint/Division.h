#ifndef AUTOPAR_LIB_RUNTIME_CHECKPOINT_DIVISION_H
#define AUTOPAR_LIB_RUNTIME_CHECKPOINT_DIVISION_H

#include "Training.h"

namespace autopar::checkpoint {

/// A piece that a rank writes: a contiguous part of its shard of a state tensor.
struct Assignment {
  int tensor;
  size_t piece;
  /// In bytes, from the start of the shard.
  int64_t offset;
};

/// Which rank writes which piece. Every process computes the same.
struct Division {
  /// In the order of the state. The pieces lack their checksums.
  std::vector<StoredTensor> tensors;
  /// By rank.
  std::vector<std::vector<Assignment>> assignments;
};

/// Cuts each distinct shard into pieces, and gives each to the least burdened rank that holds it.
/// `differs` says, for each state tensor, whether the replicas have copies of their own.
Division divideState(const LoadedExecutable &executable, const Training &training,
                     const std::vector<bool> &differs);

std::string getFileName(int rank);

} // namespace autopar::checkpoint

#endif // AUTOPAR_LIB_RUNTIME_CHECKPOINT_DIVISION_H
