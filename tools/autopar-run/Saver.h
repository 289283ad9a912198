#ifndef AUTOPAR_TOOLS_RUN_SAVER_H
#define AUTOPAR_TOOLS_RUN_SAVER_H

#include "Status.h"
#include "autopar/Runtime/Checkpoint.h"

namespace autopar::run {

/// Saves a run's checkpoints, and reports each once it is durable. All processes make the same
/// calls.
class Saver {
public:
  Saver(Trainer &trainer, World &world, const Options &options,
        std::function<void(const Event &)> report)
      : trainer(trainer), world(world), options(options), report(std::move(report)) {}

  void noteResume(int64_t checkpoint, int64_t step);
  /// The newest durable checkpoint that this run has saved or resumed from.
  std::optional<int64_t> getLastCheckpoint() const { return lastCheckpoint; }

  /// Does nothing without a folder, or if this step has been saved or tried before. A background
  /// save must be finished first. Throws Error.
  void save(const Status &status, bool isInBackground);
  /// Keeps `save` from trying this step.
  void skip(int64_t step) { savedStep = step; }

  /// Waits for a background save. Throws Error if it has failed; its step may then be saved again.
  void finish();
  /// The same, only if that needs no waiting.
  void finishIfDone();
  /// Like `finish`, for a run that has another error to throw. A failure becomes a note.
  void finishOrNote();

private:
  struct Pending {
    std::shared_ptr<BackgroundSave> save;
    int64_t step;
    Clock::time_point begin;
    Field blockedSeconds;
  };

  Trainer &trainer;
  World &world;
  const Options &options;
  std::function<void(const Event &)> report;
  std::optional<int64_t> savedStep = 0, lastCheckpoint;
  std::optional<Pending> pending;
};

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_SAVER_H
