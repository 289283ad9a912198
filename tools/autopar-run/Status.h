#ifndef AUTOPAR_TOOLS_RUN_STATUS_H
#define AUTOPAR_TOOLS_RUN_STATUS_H

#include "Dataset.h"

namespace autopar::run {

/// What a checkpoint holds about the run, besides the trainer's state.
struct Status {
  /// The steps that are done.
  int64_t step = 0;
  /// The number of samples that those steps took from this data in this order.
  int64_t position = 0;
  /// Descriptions of the run, which resuming compares and messages cite.
  std::string data, order, rates;

  /// The same as `position`, for a run with another window length.
  Place place;
  /// These are 0 in a status of version 1 that describes other data.
  int64_t batchSize = 0, sampleLength = 0;
  /// The step that takes the first epoch's last full batch, which is the default of --steps.
  int64_t epochSteps = 0;
};

std::string printStatus(const Status &status);
/// Returns nothing if another program wrote the status. Throws Error if a newer autopar-run did.
/// A status of version 1 is completed from `data`, if it describes that.
std::optional<Status> parseStatus(std::string_view text, const Dataset &data);

/// Why the `present` run cannot go on in the data where `saved` stopped; empty if it can.
std::string describeDataChange(const Status &saved, const Status &present, bool isShuffled);
/// Such as "the batch size was 2, and is now 4"; empty if the batches have kept their shape.
std::string describeShapeChange(const Status &saved, const Status &present);

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_STATUS_H
