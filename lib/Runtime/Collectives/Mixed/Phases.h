#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_MIXED_PHASES_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_MIXED_PHASES_H

#include "autopar/Executable/Collective.h"

#include <optional>

namespace autopar::mixed {

/// One rank's side of a collective whose group has both CPUs and GPUs, as up to three that run one
/// after another. Only the second has members of both kinds.
struct Phases {
  /// Adds up the partial sums of the rank's own kind.
  std::optional<ResolvedCollective> before;
  /// Runs between the hosts. It reads the result of `before`, or without that the source, and
  /// writes the target.
  std::optional<ResolvedCollective> across;
  /// Completes the target from the other ranks of the same kind.
  std::optional<ResolvedCollective> after;
  /// Whether `before` writes to the staging memory, and not to the target.
  bool stagesSum = false;
  /// Whether `after` passes on what has arrived in the target, and not parts of the source.
  bool forwards = false;
};

/// `gpuRanks` is ascending.
Phases splitIntoPhases(const ResolvedCollective &collective, std::span<const int> gpuRanks);

} // namespace autopar::mixed

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_MIXED_PHASES_H
