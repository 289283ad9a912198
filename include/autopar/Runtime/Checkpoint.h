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

/// A checkpoint that is written while training goes on. Any thread may use it, also after its
/// trainer is gone, and the other processes need not make the same calls.
class BackgroundSave {
public:
  virtual ~BackgroundSave() = default;

  virtual int64_t getNumber() const = 0;
  /// Whether this process's part has ended, well or not. Process 0's ends with the whole save.
  virtual bool isDone() const = 0;
  /// Returns once the checkpoint is in its folder. Throws Error if the save has failed.
  virtual void wait() = 0;
};

/// Like `saveCheckpoint`, but returns once the state is copied to host memory.
///
/// The trainer's next save, its next load and `waitForSave` wait for it. If it has failed, the
/// first of them throws that Error and does nothing else, unless `wait` has thrown it in every
/// process. The trainer's destructor and the process's exit wait too. A failure that no call has
/// thrown is printed to the standard error, once the trainer and the result are gone, or at the
/// exit.
std::shared_ptr<BackgroundSave>
saveCheckpointInBackground(Trainer &trainer, const std::string &folder, const SaveOptions &options);

/// Returns the number of the background save once it is durable, or nothing if none is left to wait
/// for.
std::optional<int64_t> waitForSave(Trainer &trainer);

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
