#include "autopar/Sharding/Redistribution.h"

#include "Factor.h"

#include <algorithm>

namespace autopar {

std::string_view getName(StepKind kind) {
  static constexpr std::string_view names[] = {"slice",      "unreduce",       "all_reduce",
                                               "all_gather", "reduce_scatter", "all_to_all",
                                               "permute",    "exchange"};
  return names[static_cast<int>(kind)];
}

/// Whether every stage that holds `inner` holds `outer`.
static bool coversStages(const Layout &outer, const Layout &inner, const Mesh &mesh) {
  if (outer.stages.empty())
    return true;
  if (!inner.stages.empty())
    return std::ranges::includes(outer.stages, inner.stages);
  std::optional<Axis> pipeline = mesh.findAxis(AxisRole::Pipeline);
  return !pipeline || std::ssize(outer.stages) == pipeline->size;
}

static Axes getPipeline(const Mesh &mesh) {
  std::optional<Axis> pipeline = mesh.findAxis(AxisRole::Pipeline);
  return pipeline ? Axes{*pipeline} : Axes();
}

/// The axes over which `more` is partial and `less` is not, if it continues the same reduction.
static std::optional<Axes> getExtraPartial(const Layout &more, const Layout &less) {
  if (!less.partial.empty() && less.reduction != more.reduction)
    return std::nullopt;
  if (unite(more.partial, less.partial) != more.partial)
    return std::nullopt;
  return subtract(more.partial, less.partial);
}

/// The factors whose axes differ, or nothing if a dimension does not align.
static std::optional<std::vector<FactorChange>> getChanges(const Step &step) {
  std::vector<FactorChange> changes;
  for (size_t i = 0; i < step.source.dims.size(); ++i) {
    if (step.source.dims[i] == step.target.dims[i])
      continue;
    auto factors = compareFactors(step.source.dims[i], step.target.dims[i]);
    if (!factors)
      return std::nullopt;
    for (FactorChange &change : *factors)
      if (change.isChanged())
        changes.push_back(std::move(change));
  }
  return changes;
}

/// A box comes from the rank that differs from its receiver only where the source forces it to.
static Axes getExchangeAxes(const Step &step, const Mesh &mesh) {
  Axes axes = coversStages(step.source, step.target, mesh) ? Axes() : getPipeline(mesh);
  for (size_t i = 0; i < step.source.dims.size(); ++i) {
    if (auto changes = compareFactors(step.source.dims[i], step.target.dims[i]))
      for (const FactorChange &change : *changes)
        append(axes, change.removed);
    else
      append(axes, step.source.dims[i].getAxes());
  }
  return normalize(std::move(axes));
}

static std::optional<Axes> getUnreduceAxes(const Step &step, const Mesh &mesh) {
  const auto &[kind, source, target] = step;
  if (source.dims != target.dims || !coversStages(target, source, mesh))
    return std::nullopt;
  if (!coversStages(source, target, mesh) &&
      (target.reduction != Reduction::Sum || !subtract(getPipeline(mesh), target.partial).empty()))
    return std::nullopt;
  return getExtraPartial(target, source);
}

/// Like getStepAxes, for the kinds that change how factors are split, given the partial axes that
/// the step reduces.
static std::optional<Axes> getMoveAxes(const Step &step, const Axes &reduced) {
  auto changes = getChanges(step);
  if (!changes)
    return std::nullopt;
  Axes removed, added;
  for (const FactorChange &change : *changes) {
    append(removed, change.removed);
    append(added, change.added);
  }
  auto answer = [](bool isValid, Axes axes) {
    return isValid ? std::optional(std::move(axes)) : std::nullopt;
  };
  auto goesOneWay = [](const FactorChange &change) {
    return change.removed.empty() || change.added.empty();
  };
  switch (step.kind) {
  case StepKind::Slice:
    return answer(removed.empty(), added);
  case StepKind::AllGather:
    return answer(changes->size() == 1 && added.empty(), removed);
  case StepKind::ReduceScatter:
    return answer(changes->size() == 1 && removed.empty() && normalize(added) == reduced, added);
  case StepKind::AllToAll:
    return answer(changes->size() == 2 && std::ranges::all_of(*changes, goesOneWay) &&
                      normalize(removed) == normalize(added),
                  removed);
  default:
    if (changes->empty() || !std::ranges::all_of(*changes, &FactorChange::keepsPieces))
      return std::nullopt;
    return unite(removed, added);
  }
}

/// The ranks along the ring exchange what the layout takes for copies.
static std::optional<Axes> getShiftAxes(const Layout &layout, const Mesh &mesh) {
  std::optional<Axis> ring = mesh.findAxis(AxisRole::Context);
  if (!ring || overlap(layout.getSplitAxes(), {{*ring}}) || overlap(layout.partial, {{*ring}}))
    return std::nullopt;
  return Axes{*ring};
}

std::optional<Axes> getStepAxes(const Step &step, const Mesh &mesh) {
  const auto &[kind, source, target] = step;
  if (!std::ranges::equal(source.dims, target.dims, {}, &DimLayout::getSize, &DimLayout::getSize))
    return std::nullopt;
  if (kind == StepKind::Unreduce)
    return getUnreduceAxes(step, mesh);
  if (kind == StepKind::Permute && source == target)
    return getShiftAxes(source, mesh);

  bool reduces = kind == StepKind::AllReduce || kind == StepKind::ReduceScatter;
  std::optional<Axes> reduced = getExtraPartial(source, target);
  if (!reduced || reduced->empty() == reduces)
    return std::nullopt;

  if (!coversStages(source, target, mesh) || !coversStages(target, source, mesh)) {
    bool canChange = kind == StepKind::Exchange ||
                     (kind == StepKind::Slice && coversStages(source, target, mesh));
    // Each stage of a value that is partial over the pipeline holds a partial sum of its own.
    if (!canChange || overlap(source.partial, getPipeline(mesh)))
      return std::nullopt;
  }

  if (kind == StepKind::AllReduce)
    return source.dims == target.dims ? reduced : std::nullopt;
  if (kind == StepKind::Exchange)
    return getExchangeAxes(step, mesh);
  return getMoveAxes(step, *reduced);
}

bool keepsValue(const Step &step, const Mesh &mesh, int rank) {
  if (!step.source.isOnStage(mesh.getStage(rank)))
    return false;
  if (step.target.reduction != Reduction::Sum)
    return true;
  return std::ranges::all_of(subtract(step.target.partial, step.source.partial), [&](Axis axis) {
    bool isStaged = !step.source.stages.empty() && mesh.getRole(axis.index) == AxisRole::Pipeline;
    return mesh.getCoordinate(rank, axis) == (isStaged ? step.source.stages.front() : 0);
  });
}

} // namespace autopar
