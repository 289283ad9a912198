#ifndef AUTOPAR_TOOLS_RUN_STATUS_H
#define AUTOPAR_TOOLS_RUN_STATUS_H

#include <optional>
#include <string>
#include <string_view>

namespace autopar::run {

/// What a checkpoint holds about the run, besides the trainer's state.
struct Status {
  /// The steps that are done.
  int64_t step = 0;
  /// The number of samples that those steps took from this data in this order.
  int64_t position = 0;
  /// Descriptions of the run, which resuming compares and messages cite.
  std::string data, order, rates;
};

std::string printStatus(const Status &status);
/// Returns nothing if another program wrote the status. Throws Error if a newer autopar-run did.
std::optional<Status> parseStatus(std::string_view text);

/// How the samples after `saved` would differ in the `present` run; empty if they would not.
std::string describeDataChange(const Status &saved, const Status &present);

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_STATUS_H
