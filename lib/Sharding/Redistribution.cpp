// A redistribution has up to five parts: drop the stages that need nothing; reduce and move within
// the source's stages; exchange whatever that could not reach; drop stages again; unreduce.

#include "autopar/Sharding/Redistribution.h"

#include "RouteSearch.h"
#include "autopar/Support/Error.h"

#include <algorithm>

namespace autopar {

/// The partial axes that pass from the source to the target unreduced.
static Axes getKeptPartial(const Layout &source, const Layout &target, const Axes &pipeline) {
  if (source.reduction != target.reduction || !unite(source.partial, target.partial))
    return {};
  Axes kept = subtract(source.partial, subtract(source.partial, target.partial));
  // Partial sums stay on their stages, so the target must have those, and zeros for its others.
  bool gainsStages = !source.stages.empty() && target.reduction == Reduction::Sum &&
                     subtract(pipeline, kept).empty() &&
                     std::ranges::all_of(source.stages, [&](int i) { return target.isOnStage(i); });
  return source.stages == target.stages || gainsStages ? kept : subtract(kept, pipeline);
}

/// The layout from which only an Unreduce is left to do.
static Layout getLastStop(const Layout &source, const Layout &target, const Axes &pipeline) {
  Layout stop = target;
  stop.partial = getKeptPartial(source, target, pipeline);
  if (stop.partial.empty())
    stop.reduction = Reduction::Sum;
  // Stages that will hold zero need not receive the value.
  if (!source.stages.empty() && target.reduction == Reduction::Sum &&
      overlap(pipeline, target.partial) && subtract(pipeline, target.partial).empty()) {
    stop.stages = source.stages;
    std::erase_if(stop.stages, [&](int stage) { return !target.isOnStage(stage); });
    if (stop.stages.empty())
      stop.stages = {target.stages.front()};
  }
  return stop;
}

namespace {
class StepBuilder {
public:
  StepBuilder(Layout source, const Mesh &mesh) : current(std::move(source)), mesh(mesh) {}

  /// Takes the step if its kind can lead to `next`.
  bool tryStep(StepKind kind, const Layout &next);
  void moveTo(const Layout &stop, const Axes &pipeline);

  Layout current;
  std::vector<Step> steps;

private:
  const Mesh &mesh;
};
} // namespace

bool StepBuilder::tryStep(StepKind kind, const Layout &next) {
  if (next == current)
    return true;
  Step step = {kind, current, next};
  if (!getStepAxes(step, mesh))
    return false;
  if (kind == StepKind::Slice && !steps.empty() && steps.back().kind == kind &&
      getStepAxes({kind, steps.back().source, next}, mesh))
    steps.back().target = next;
  else
    steps.push_back(std::move(step));
  current = next;
  return true;
}

void StepBuilder::moveTo(const Layout &stop, const Axes &pipeline) {
  if (stop.stages != current.stages && !overlap(current.getSplitAxes(), pipeline))
    tryStep(StepKind::Slice, {current.dims, current.partial, current.reduction, stop.stages});

  for (StepKind kind : {StepKind::AllReduce, StepKind::ReduceScatter, StepKind::Slice,
                        StepKind::AllGather, StepKind::AllToAll, StepKind::Permute})
    if (tryStep(kind, stop))
      return;

  bool isStaged = !current.stages.empty();
  bool crossesStages =
      isStaged && (stop.stages.empty() || !std::ranges::includes(current.stages, stop.stages));
  // A step's own two layouts can align differently from the route's ends, as when split factors of
  // size 1 stand side by side. Such a step is not valid, and an exchange does the rest.
  for (const Step &step : findRoute(current, stop, isStaged ? pipeline : Axes(), crossesStages))
    if (!tryStep(step.kind, step.target))
      break;
  tryStep(StepKind::AllReduce, {current.dims, stop.partial, stop.reduction, current.stages});
  if (!tryStep(StepKind::Slice, stop))
    tryStep(StepKind::Exchange, stop);
}

std::vector<Step> planRedistribution(const Layout &source, const Layout &target, const Mesh &mesh) {
  if (source == target)
    return {};
  Axes pipeline;
  if (std::optional<Axis> axis = mesh.findAxis(AxisRole::Pipeline))
    pipeline = {*axis};
  StepBuilder builder(source.canonical(), mesh);
  Layout end = target.canonical();
  if (source.getShape() == target.getShape())
    builder.moveTo(getLastStop(builder.current, end, pipeline), pipeline);
  if (!builder.tryStep(StepKind::Unreduce, end))
    throw Error("cannot redistribute " + source.str(mesh) + " to " + target.str(mesh));
  return std::move(builder.steps);
}

} // namespace autopar
