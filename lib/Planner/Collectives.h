#ifndef AUTOPAR_LIB_PLANNER_COLLECTIVES_H
#define AUTOPAR_LIB_PLANNER_COLLECTIVES_H

#include "autopar/Sharding/Redistribution.h"
#include "autopar/executable.pb.h"

#include <map>

namespace autopar {

/// Who takes part in an executable's collectives. Each distinct one is read once.
class Collectives {
public:
  struct Pattern {
    StepKind kind;
    /// On the mesh with time.
    Axes axes;
    /// The stages that take part, ascending. Empty if it stays within a stage.
    std::vector<int> stages;
    /// In a transfer between stages, the stages that hold the source.
    std::vector<int> senders;
    /// How many positions a shard moves on around a ring, or 0.
    int shift = 0;
  };

  explicit Collectives(const proto::Executable &executable);

  const Mesh &getMesh() const { return mesh; }
  const Pattern &find(const proto::Collective &collective);
  /// The ranks that `rank` runs it with, itself included.
  std::vector<int> getGroup(const Pattern &pattern, int rank) const;

  static double getBytes(const proto::Collective &collective) {
    return static_cast<double>(std::max(collective.source().bytes(), collective.target().bytes()));
  }

private:
  Mesh mesh, timed;
  std::map<std::tuple<int, int, std::string_view, std::string_view>, Pattern> patterns;
};

/// The entry that a step runs.
const proto::Entry *findStep(const proto::Program &program);

} // namespace autopar

#endif // AUTOPAR_LIB_PLANNER_COLLECTIVES_H
