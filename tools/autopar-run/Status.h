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
  /// The samples of this data in this order that they took.
  int64_t position = 0;
  /// In words, to be compared and cited.
  std::string data, order, rates;
};

std::string printStatus(const Status &status);
/// None if another program wrote it. Throws Error if a newer version of this one did.
std::optional<Status> parseStatus(std::string_view text);

/// How the samples after `saved` would differ in the `present` run; empty if they would not.
std::string describeDataChange(const Status &saved, const Status &present);

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_STATUS_H
