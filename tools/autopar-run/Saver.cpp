#include "Saver.h"

#include "autopar/Support/Error.h"

namespace autopar::run {

void Saver::noteResume(int64_t checkpoint, int64_t step) {
  lastCheckpoint = checkpoint;
  savedStep = step;
}

void Saver::save(const Status &status, bool isInBackground) {
  if (options.checkpoints.empty() || std::exchange(savedStep, status.step) == status.step)
    return;
  Clock::time_point begin = Clock::now();
  SaveOptions saveOptions{printStatus(status), options.keepLast};
  if (!isInBackground) {
    lastCheckpoint = saveCheckpoint(trainer, options.checkpoints, saveOptions);
    return report({"checkpoint", status.step, {{"number", *lastCheckpoint}, measureSince(begin)}});
  }
  try {
    pending = {saveCheckpointInBackground(trainer, options.checkpoints, saveOptions), status.step,
               begin, measureSince(begin, "blocked_seconds")};
  } catch (const Error &) {
    // A plain save may yet succeed, since it needs no memory for a copy.
    savedStep.reset();
    throw;
  }
}

void Saver::finish() {
  std::optional<Pending> last = std::exchange(pending, std::nullopt);
  if (!last)
    return;
  savedStep.reset();
  waitForSave(trainer);
  savedStep = last->step;
  lastCheckpoint = last->save->getNumber();
  report({"checkpoint",
          last->step,
          {{"number", *lastCheckpoint}, measureSince(last->begin), last->blockedSeconds}});
}

void Saver::finishIfDone() {
  if (!pending)
    return;
  std::vector<std::string> votes =
      world.gather(pending->save->isDone() ? "done" : "", "asking whether the save has ended");
  if (std::ranges::none_of(votes, &std::string::empty))
    finish();
}

void Saver::finishOrNote() {
  int64_t step = pending ? pending->step : 0;
  try {
    finish();
  } catch (const Error &error) {
    report({"note", step, {{"message", error.what()}}});
  }
}

} // namespace autopar::run
