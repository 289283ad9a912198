#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_GROUPS_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_GROUPS_H

#include <span>
#include <string>
#include <vector>

namespace autopar::nccl {

/// Names a communicator.
struct Group {
  /// Tells apart the communicators that have the same ranks.
  int number = 0;
  /// The ranks, in the communicator's order.
  std::vector<int> ranks;

  auto operator<=>(const Group &) const = default;
};

/// Adds a group to a rank's list.
void append(std::string &list, const Group &group);

/// The distinct groups of all lists, in rounds. Those of a round share no rank, so that one split
/// of the job makes them all.
std::vector<std::vector<Group>> planSplits(std::span<const std::string> lists);

} // namespace autopar::nccl

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_GROUPS_H
