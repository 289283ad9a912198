#ifndef AUTOPAR_LIB_RUNTIME_CHECKPOINT_MATCH_H
#define AUTOPAR_LIB_RUNTIME_CHECKPOINT_MATCH_H

#include "Reader.h"
#include "Training.h"

namespace autopar::checkpoint {

/// What one of the program's state tensors becomes.
struct Source {
  enum Kind : uint8_t { Keep, Zero, Stored, Count };
  Kind kind = Keep;
  /// For a master it may be the 16-bit weight.
  const StoredTensor *tensor = nullptr;
  /// The value of an i64 counter.
  int64_t count = 0;
};

/// One source for each state tensor. Throws Error if a tensor does not fit or, unless `isPartial`,
/// if weights, optimizer state or accumulated gradients would be lost or missing.
std::vector<Source> matchState(const LoadedExecutable &executable, const Training &training,
                               Reader &reader, bool isPartial);

/// For each state tensor, the stored one that `matchState` may choose, or null. It reads no file.
std::vector<const StoredTensor *> findCandidates(const LoadedExecutable &executable,
                                                 const Manifest &manifest);

} // namespace autopar::checkpoint

#endif // AUTOPAR_LIB_RUNTIME_CHECKPOINT_MATCH_H
