#ifndef AUTOPAR_SHARDING_REDISTRIBUTION_H
#define AUTOPAR_SHARDING_REDISTRIBUTION_H

#include "autopar/Sharding/Layout.h"

namespace autopar {

enum class StepKind : uint8_t {
  /// Local: each rank keeps a part of its shard. alignFactors succeeds on every dimension, and
  /// each aligned factor's target range lies within its source range. May drop stages.
  Slice,
  /// Local: the value becomes partial over more axes. Of a sum, the ranks at position 0 on those
  /// axes keep their shard and the others hold zero; of a max or min all keep it. A sum that is
  /// partial over the pipeline axis may gain stages, which hold zero. See keepsValue.
  Unreduce,
  AllReduce,
  /// Removes the minor-most axes of one factor.
  AllGather,
  /// Turns partial axes into the minor-most axes of one factor.
  ReduceScatter,
  /// Moves the minor-most axes of one factor to the minor end of another.
  AllToAll,
  /// Each rank's target shard is some rank's source shard.
  Permute,
  /// Ranks send each other exactly the boxes they need. Keeps the partial axes. The only step that
  /// carries a value to another stage.
  Exchange,
};

struct Step {
  StepKind kind;
  /// Both layouts are canonical.
  Layout source, target;
};

/// "all_reduce", "all_gather", ...
std::string_view getName(StepKind kind);

/// The axes that the step works along: the ranks that talk to each other differ only on these.
/// Nothing if a step of this kind cannot turn its source into its target.
std::optional<Axes> getStepAxes(const Step &step, const Mesh &mesh);

/// Whether `rank` keeps its shard in an Unreduce step. On the pipeline axis, the source's first
/// stage counts as position 0.
bool keepsValue(const Step &step, const Mesh &mesh, int rank);

/// The cheapest steps from `source` to `target`, two layouts of one shape, such that no shard on
/// the way is larger than the larger of their shards. Empty if the layouts are equal. Reads layouts
/// alone, so its time does not grow with the number of ranks.
std::vector<Step> planRedistribution(const Layout &source, const Layout &target, const Mesh &mesh);

} // namespace autopar

#endif // AUTOPAR_SHARDING_REDISTRIBUTION_H
