#ifndef AUTOPAR_PIPELINE_ACTIONS_H
#define AUTOPAR_PIPELINE_ACTIONS_H

#include "autopar/Pipeline/Schedule.h"

namespace autopar {

/// A value that a task hands to a later task of another chunk, in every micro-batch. The tasks'
/// `microBatch` has no meaning here. Neither is a Weights task, and both may be on one stage.
struct Link {
  Task from, to;
};

/// One step of a stage's program.
struct Action {
  /// Send and Receive start a transfer, and Wait ends it. Copy is a link within one stage.
  enum class Kind : uint8_t { Run, Send, Receive, Wait, Copy };

  Kind kind = Kind::Run;
  /// The task to run. A transfer uses only its micro-batch, and leaves the rest as in `Task()`.
  Task task;
  /// A transfer's index among the links.
  int link = 0;

  auto operator<=>(const Action &) const = default;
};

/// Adds the transfers to each stage's tasks. All stages start them in one order, that in which the
/// simulation produces their values, so they finish even if each blocks until it is received.
/// Throws what `simulate` throws.
std::vector<std::vector<Action>> planActions(const Schedule &schedule,
                                             std::span<const ChunkCost> costs,
                                             std::span<const Link> links);

/// "F0.3 send1.3 recv2.0 wait2.0 B0.0 copy4.1": a transfer names its link and its micro-batch.
std::string printActions(std::span<const Action> actions);
/// The inverse of printActions. Throws Error.
std::vector<Action> parseActions(std::string_view text);

} // namespace autopar

#endif // AUTOPAR_PIPELINE_ACTIONS_H
