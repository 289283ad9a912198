#include "Resume.h"

#include "autopar/Runtime/Checkpoint.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

namespace autopar::run {

/// Goes on where `saved` stopped in the same data, and returns a note or "".
static std::string takePlace(const Status &saved, Setup &setup, Status &status) {
  Dataset &data = setup.data;
  status.position = data.seek(saved.place);
  status.place = data.getPlace(status.position);
  status.epochSteps = saved.epochSteps;
  std::string change = describeShapeChange(saved, status);
  // Batches of another shape need another number of steps for the rest of the first epoch.
  if (int64_t rest = std::max<int64_t>(data.getNumSamples() - status.position, 0); !change.empty())
    status.epochSteps = saved.step + rest / data.getBatchSize();
  if (!setup.options.steps)
    setup.setSteps(status.epochSteps);
  status.rates = setup.describeRates();
  return change.empty() ? "" : change + "; the data goes on where it stopped";
}

std::optional<Resumed> resumeRun(Trainer &trainer, Setup &setup, Status &status) {
  const Options &options = setup.options;
  LoadOptions loadOptions;
  loadOptions.number = options.resumeFrom;
  loadOptions.ignoreEmpty = !options.resumeFrom;
  loadOptions.partial = options.loadsPartially;
  std::optional<LoadedCheckpoint> loaded =
      loadCheckpoint(trainer, options.checkpoints, loadOptions);
  if (!loaded && options.weights.empty())
    throw Error("--weights is missing, and " + quote(options.checkpoints) + " holds no checkpoint");
  if (!loaded)
    return std::nullopt;
  std::string subject =
      "checkpoint " + std::to_string(loaded->number) + " in " + quote(options.checkpoints);
  if (options.weights.empty() && !loaded->keptWeights.empty())
    throw Error("--weights is missing, and " + subject + " does not supply " +
                quote(loaded->keptWeights.front()));

  std::optional<Status> saved =
      withContext(subject, [&] { return parseStatus(loaded->status, setup.data); });
  std::string change = saved ? describeDataChange(*saved, status, options.shuffleSeed.has_value())
                             : "it has no step and no place in the data";
  if (!change.empty() && !options.allowsNewData)
    throw Error("cannot resume from " + subject + ": " + change +
                "; to go on from the start of the present data, give --allow-new-data");
  status.step = saved ? saved->step : 0;
  Resumed resumed{loaded->number};
  if (!change.empty())
    resumed.notes.push_back("the data starts anew, because the checkpoint differs: " + change);
  else if (std::string note =
               withContext(subject, [&] { return takePlace(*saved, setup, status); });
           !note.empty())
    resumed.notes.push_back(note);
  if (status.step > setup.steps)
    throw Error(subject + " is at step " + std::to_string(status.step) + ", but this run ends at " +
                std::to_string(setup.steps) + "; --steps counts from the start of training");
  if (saved && saved->rates != status.rates)
    resumed.notes.push_back("the learning rate was " + saved->rates + ", and is now " +
                            status.rates);
  return resumed;
}

} // namespace autopar::run
