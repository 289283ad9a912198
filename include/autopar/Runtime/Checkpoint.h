#ifndef AUTOPAR_RUNTIME_CHECKPOINT_H
#define AUTOPAR_RUNTIME_CHECKPOINT_H

#include "autopar/Runtime/Trainer.h"

// docs/checkpoints.md has the guarantees and the format. All processes of a job make these calls,
// with a folder that they share, and all get the same result or the same Error.

namespace autopar {

struct SaveOptions {
  /// The user's JSON text, such as the position in the data, or empty. Process 0's is kept.
  std::string status;
  /// How many checkpoints stay, this one included; 0 keeps all.
  int keepLast = 0;
};

/// Writes all state as the folder's next checkpoint, and returns its number once it is durable.
int64_t saveCheckpoint(Trainer &trainer, const std::string &folder, const SaveOptions &options);

struct LoadOptions {
  /// Default: the highest.
  std::optional<int64_t> number;
  /// Whether a folder that is absent or has no checkpoint gives nothing, instead of an Error.
  bool ignoreEmpty = false;
  /// Whether to go on if state is lost or missing, as after a change of optimizer.
  bool partial = false;
};

struct LoadedCheckpoint {
  int64_t number;
  std::string status;
};

/// Replaces the state by a checkpoint's, from any strategy. An Error leaves the state as it was.
std::optional<LoadedCheckpoint> loadCheckpoint(Trainer &trainer, const std::string &folder,
                                               const LoadOptions &options);

} // namespace autopar

#endif // AUTOPAR_RUNTIME_CHECKPOINT_H
