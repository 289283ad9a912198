#include "Reductions.h"

#include "Chain.h"

namespace autopar {

/// Rebuilds each op that `rebuild` gives a value for.
static bool
rebuildGradientReductions(Block &block, dist::Layouts &layouts,
                          function_ref<Value(dist::RedistributionOp, TensorBuilder &)> rebuild) {
  bool changed = false;
  for (Operation *op : dist::getLeafOps(block)) {
    if (!reducesGradient(op, layouts) || isa<dist::BucketOp>(op->getParentOp()))
      continue;
    TensorBuilder builder(op, op);
    Value result = rebuild(cast<dist::RedistributionOp>(op), builder);
    if (!result)
      continue;
    op->getResult(0).replaceAllUsesWith(result);
    op->erase();
    changed = true;
  }
  return changed;
}

/// Converts each rank's shard. Unlike a model's conversion, it may round partial sums.
static Value convertShards(dist::Layouts &layouts, const Tensor &x, const Layout &layout,
                           Type element) {
  auto withLayouts = [&](const Tensor &from, const Layout &source, const Layout &target) {
    return source == target ? from : layouts.reinterpret(from, source, target);
  };
  Tensor converted = withLayouts(x, layout, layout.reduced()).to(element);
  layouts.setSharding(Value(converted).getDefiningOp(), Sharding(2, layout.reduced()));
  return withLayouts(converted, layout.reduced(), layout);
}

/// The ops whose results the backward pass goes on to use on samples, such as recomputed batch
/// statistics. A later sum over samples depends on them, and on a parameter's gradient none does.
static DenseSet<Operation *> findIntermediates(Block &block, dist::Layouts &layouts) {
  Axes batch = dist::getBatchAxes(layouts.getMesh());
  auto isPartial = [&](Value value) { return overlap(layouts.getGiven(value)->partial, batch); };
  DenseSet<Operation *> intermediates;
  SmallVector<Operation *> ops = dist::getLeafOps(block);
  for (Operation *op : llvm::reverse(ops)) {
    bool sumsSamples = getPhase(op) == Phase::Backward && isa<ShardableOp>(op) &&
                       llvm::any_of(op->getResults(), isPartial) &&
                       llvm::none_of(op->getOperands(), isPartial);
    if (sumsSamples || intermediates.contains(op))
      for (Value operand : op->getOperands())
        intermediates.insert(dist::getProducer(operand));
  }
  return intermediates;
}

void convertReductions(Block &block, dist::Layouts &layouts, Type element) {
  DenseSet<Operation *> intermediates = findIntermediates(block, layouts);
  rebuildGradientReductions(block, layouts, [&](auto op, TensorBuilder &builder) -> Value {
    Step step = layouts.getStep(op);
    Type own = elementOf(op->getResult(0));
    if (own == element || !getAccumulatorType(own).isF32() || intermediates.contains(op))
      return nullptr;
    Value partial = convertShards(layouts, {builder, op->getOperand(0)}, step.source, element);
    Value sum = dist::createStep(builder, step.kind, partial, op.getSharding(),
                                 op.getReason().value_or(""));
    return convertShards(layouts, {builder, sum}, step.target, own);
  });
}

/// The parts of `axes` along which ranks stay on one node.
static Axes getInnerAxes(const Axes &axes, const Mesh &mesh, int64_t ranksPerNode) {
  Axes inner;
  for (Axis axis : axes) {
    int64_t distance = axis.stride;
    for (int minor = axis.index + 1; minor < mesh.getNumAxes(); ++minor)
      distance *= mesh.getAxis(minor).size;
    axis.size = ranksPerNode % distance == 0 ? std::gcd(axis.size, ranksPerNode / distance) : 1;
    if (axis.size > 1)
      inner.push_back(axis);
  }
  return inner;
}

bool splitByNode(Block &block, dist::Layouts &layouts, int64_t ranksPerNode) {
  const Mesh &mesh = layouts.getMesh();
  return rebuildGradientReductions(block, layouts, [&](auto op, TensorBuilder &builder) -> Value {
    Step original = layouts.getStep(op);
    Axes axes = layouts.getAxes(op), inner = getInnerAxes(axes, mesh, ranksPerNode);
    if (original.kind != StepKind::AllReduce || inner.empty() || subtract(axes, inner).empty())
      return nullptr;
    Layout reduced = splitFurther(original.target, inner), scattered = reduced;
    scattered.partial = subtract(original.source.partial, inner);
    scattered.reduction = original.source.reduction;
    std::array<Step, 3> steps{{{StepKind::ReduceScatter, original.source, scattered},
                               {StepKind::AllReduce, scattered, reduced},
                               {StepKind::AllGather, reduced, original.target}}};
    if (!llvm::all_of(steps, [&](const Step &step) { return getStepAxes(step, mesh).has_value(); }))
      return nullptr;
    Value value = op->getOperand(0);
    for (const Step &step : steps)
      value = dist::createStep(builder, step.kind, value, layouts.getAttr(step.source, step.target),
                               (op.getReason().value_or("") + ", by node").str());
    return value;
  });
}

} // namespace autopar
