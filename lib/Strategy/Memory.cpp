// The keys that trade time for memory.

#include "Keys.h"

#include "autopar/Strategy/ShardingAxes.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

namespace autopar {

void completeRecompute(proto::Strategy &strategy) {
  requireOptimizer("'recompute'", strategy);
  proto::Recompute &recompute = *strategy.mutable_recompute();
  checkNames("recompute.modules", recompute.modules());
  checkNames("recompute.checkpoints", recompute.checkpoints());

  std::vector<std::string> ways;
  if (!recompute.modules().empty())
    ways.emplace_back("'recompute.modules'");
  if (!recompute.checkpoints().empty())
    ways.emplace_back("'recompute.checkpoints'");
  if (recompute.auto_())
    ways.emplace_back("'recompute.auto'");
  if (ways.empty())
    throw Error("'recompute' needs one of 'modules', 'checkpoints' and 'auto'");
  if (ways.size() > 1)
    throw Error(ways[0] + " cannot be used with " + ways[1] + ": choose one");

  if (!recompute.auto_()) {
    if (recompute.has_memory_limit())
      throw Error("'recompute.memory_limit' applies only to 'recompute.auto', not to " + ways[0]);
    recompute.clear_auto_();
    return;
  }
  if (!recompute.has_memory_limit())
    throw Error("'recompute.auto' needs 'recompute.memory_limit', in bytes per rank");
  checkCount("recompute.memory_limit", recompute.memory_limit(), 1, INT64_MAX);
}

void completeGradientMerge(proto::Strategy &strategy) {
  if (strategy.optimizer().type() == "gradients")
    throw Error("'gradient_merge' cannot be used with optimizer 'gradients', which keeps nothing");
  requireOptimizer("'gradient_merge'", strategy);
  proto::GradientMerge &merge = *strategy.mutable_gradient_merge();
  merge.set_k_steps(
      checkCount("gradient_merge.k_steps", merge.has_k_steps() ? merge.k_steps() : 1, 1));
  merge.set_avg(!merge.has_avg() || merge.avg());
}

void completeSharding(proto::Strategy &strategy, const Mesh &mesh) {
  proto::Sharding &sharding = *strategy.mutable_sharding();
  int64_t stage = checkCount("sharding.stage", sharding.has_stage() ? sharding.stage() : 1, 1, 3);
  sharding.set_stage(stage);
  if (stage == 3) {
    sharding.set_prefetch(
        checkCount("sharding.prefetch", sharding.has_prefetch() ? sharding.prefetch() : 1, 0));
  } else {
    if (sharding.has_prefetch())
      throw Error("'sharding.prefetch' needs 'sharding.stage' 3, not " + std::to_string(stage));
    requireOptimizer("'sharding' stage " + std::to_string(stage), strategy);
  }

  std::optional<Axis> found = findShardingAxis(mesh);
  if (!found)
    throw Error("'sharding' needs a 'dp', 'sharding', 'sep' or 'ep' axis, but " +
                (mesh.getNumAxes() == 0 ? "the strategy has no 'mesh'"
                                        : "mesh " + quote(mesh.str()) + " has none of them"));
  Axis axis = *found;
  int64_t degree =
      checkCount("sharding.degree", sharding.has_degree() ? sharding.degree() : axis.size, 1);
  if (axis.size % degree != 0)
    throw Error("'sharding.degree' is " + std::to_string(degree) + ", which does not divide axis " +
                quote(mesh.str(axis)) + " of mesh " + quote(mesh.str()));
  sharding.set_degree(degree);
}

} // namespace autopar
