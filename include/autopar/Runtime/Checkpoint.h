#ifndef AUTOPAR_RUNTIME_CHECKPOINT_H
#define AUTOPAR_RUNTIME_CHECKPOINT_H

#include "autopar/Runtime/Checkpoint/Paths.h"
#include "autopar/Runtime/Trainer.h"

// docs/checkpoints.md has the guarantees and the format. All processes of a job make these calls,
// with a folder that they share, and all get the same result or the same Error.

namespace autopar {

struct SaveOptions {
  /// The user's JSON text, such as the position in the data, or empty. Process 0's is kept.
  std::string status;
  /// How many of this job's checkpoints stay, this one included; 0 keeps all.
  int keepLast = 0;
};

/// Writes all state as the folder's next checkpoint, and returns its number once it is durable.
/// Refuses state that has diverged.
int64_t saveCheckpoint(Trainer &trainer, const std::string &folder, const SaveOptions &options);

struct LoadOptions {
  /// The checkpoint to load. Default: the highest.
  std::optional<int64_t> number;
  /// Whether a folder that is absent or has no checkpoint gives nothing, instead of an Error.
  bool ignoreEmpty = false;
  /// Whether to go on if state is lost or missing, as after a change of optimizer.
  bool partial = false;
};

struct LoadedCheckpoint {
  int64_t number;
  std::string status;
  /// The weights that it did not supply, and that therefore have the values they had.
  std::vector<std::string> keptWeights;
};

/// Replaces the state by a checkpoint's, from any strategy. An Error leaves the state as it was.
std::optional<LoadedCheckpoint> loadCheckpoint(Trainer &trainer, const std::string &folder,
                                               const LoadOptions &options);

// For checkpoints that the caller keeps elsewhere, such as in an object store. Each process has a
// folder of its own.

/// Writes the files of this process's ranks into the empty folder `stage`, and in process 0 the
/// manifest too. The files of all processes together are a checkpoint.
void stageCheckpoint(Trainer &trainer, const std::string &stage, const std::string &status);

/// The files that this process needs in the numbered folder `checkpoint`, which holds the manifest,
/// to load it. None if the manifest is damaged, which the load then says. Processes do not wait for
/// each other here.
std::vector<std::string> listNeededFiles(Trainer &trainer, const std::string &checkpoint);

} // namespace autopar

#endif // AUTOPAR_RUNTIME_CHECKPOINT_H
