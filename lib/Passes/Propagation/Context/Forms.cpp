// Propagation leaves every attention in the form `gather`: its rule wants the keys unsharded. The
// form `heads` is another layout of the same op. A ring is no layout, and replaces the op later.

#include "Forms.h"

#include "Passes/Propagation/Gathers.h"
#include "autopar/Support/Text.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

namespace autopar {

std::optional<Sharding> shardForResult(Operation *op, const Layout &result) {
  ShardingRule rule = cast<ShardableOp>(op).getShardingRule();
  ShardingRule::Assignment assignment = rule.getUnsharded();
  for (auto [index, layout] : llvm::zip_equal(rule.getIndices(), assignment.indices))
    for (const ShardingRule::Dims &dims : index)
      if (rule.isResult(dims))
        layout = getDimLayout(result, dims);
  if (!result.partial.empty() && !rule.getLinearSets().empty()) {
    assignment.pending = result.partial;
    assignment.linear = rule.getLinearSets().front();
  }
  std::optional<Sharding> sharding = rule.apply(assignment);
  return sharding && sharding->back() == result ? sharding : std::nullopt;
}

static Axes getContextAxes(const dist::Layouts &layouts) {
  return dist::getAxes(layouts.getMesh(), {AxisRole::Context});
}

/// How `sep` splits the positions of the keys where they are computed.
static DimLayout getKeyPositions(Operation *attention, dist::Layouts &layouts) {
  Value key = attention->getOperand(keyOperand);
  while (auto constraint = key.getDefiningOp<dist::ConstrainOp>())
    key = constraint.getInput();
  const Layout *given = layouts.getGiven(key);
  if (!given)
    return DimLayout::unsharded(shapeOf(key)[positionDim]);
  const DimLayout &positions = given->dims[positionDim];
  return withoutAxes({{positions}}, subtract(positions.getAxes(), getContextAxes(layouts))).dims[0];
}

/// Why the keys cannot pass around the ring, or "".
static StringRef findRingObstacle(Operation *attention, dist::Layouts &layouts) {
  Axes context = getContextAxes(layouts);
  const Layout &query = *layouts.getTaken(attention->getOpOperand(queryOperand));
  if (!subtract(context, query.dims[positionDim].getAxes()).empty())
    return "its queries are not split along the sequence";
  if (!llvm::is_contained(
          llvm::map_range(getKeyPositions(attention, layouts).factors, std::mem_fn(&Factor::axes)),
          context))
    return "a reshape has divided the axis among several factors of its keys' positions";
  return "";
}

std::optional<DimLayout> findRingPositions(Operation *attention, dist::Layouts &layouts) {
  DimLayout positions = getKeyPositions(attention, layouts);
  if (!positions.isSplit() || !findRingObstacle(attention, layouts).empty())
    return std::nullopt;
  return positions;
}

/// If views repeat a value on its way to `use`, as they do grouped keys, lets them take it in the
/// layout that `use` wants, so that it travels before it is repeated.
static void moveBeforeViews(OpOperand &use, dist::Layouts &layouts) {
  SmallVector<std::pair<Operation *, Sharding>> views;
  size_t worthwhile = 0;
  Layout wanted = *layouts.getTaken(use);
  for (Value value = use.get(); value.hasOneUse() && rearranges(value.getDefiningOp());) {
    Operation *view = value.getDefiningOp();
    std::optional<Sharding> sharding = shardForResult(view, wanted);
    if (!sharding)
      break;
    wanted = sharding->front();
    views.emplace_back(view, std::move(*sharding));
    if (sizeOf(view->getOperand(0)) < sizeOf(value))
      worthwhile = views.size();
    value = view->getOperand(0);
  }
  for (auto &[view, sharding] : ArrayRef(views).take_front(worthwhile))
    layouts.setSharding(view, sharding);
}

/// Moves `sep` from the positions to the heads. Returns why that cannot be done, or "".
static std::string splitHeads(ap::AttentionOp op, dist::Layouts &layouts) {
  Axes context = getContextAxes(layouts);
  Layout query = withoutAxes(*layouts.getTaken(op.getQueryMutable()), context);
  DimLayout &heads = query.dims[headsDim];
  heads = splitFurther({{heads}}, context).dims.front();
  if (llvm::any_of(heads.factors, [](const Factor &f) { return f.size < getGroupSize(f.axes); }))
    return std::to_string(getGroupSize(heads.getAxes())) + " ranks are too many for its " +
           std::to_string(heads.getSize()) + (heads.getSize() == 1 ? " head" : " heads");

  ShardingRule rule = op.getShardingRule();
  Sharding wanted = layouts.getSharding(op).value_or(Sharding());
  wanted[queryOperand] = query;
  std::optional<Sharding> sharding = rule.apply(rule.infer(wanted));
  if (!sharding || (*sharding)[queryOperand] != query)
    return "it groups its key-value heads itself, which keeps the heads unsharded";
  layouts.setSharding(op, *sharding);
  for (unsigned operand : {keyOperand, valueOperand})
    moveBeforeViews(op->getOpOperand(operand), layouts);
  return "";
}

/// One warning for each reason and kind of module, since a model's layers are alike.
static void warnOfObstacles(StringRef form,
                            ArrayRef<std::pair<Operation *, std::string>> obstacles) {
  std::map<std::pair<std::string, std::string>, SetVector<StringRef>> modules;
  for (const auto &[op, reason] : obstacles)
    modules[{getModuleKind(getModulePath(op)), reason}].insert(getModulePath(op));
  for (const auto &[op, reason] : obstacles) {
    auto alike = modules.extract({getModuleKind(getModulePath(op)), reason});
    if (!alike)
      continue;
    InFlightDiagnostic warning = emitWarning(op->getLoc());
    warning << "context_parallel " << quote(form) << " cannot apply to the attention in "
            << (getModulePath(op).empty() ? "the model" : quote(getModulePath(op)));
    if (size_t others = alike.mapped().size() - 1; others > 0)
      warning << " and " << others << " more like it";
    warning << ": " << reason << "; its keys are gathered instead";
  }
}

DenseSet<Operation *> applyContextForm(ModuleOp module, dist::Layouts &layouts) {
  proto::Strategy strategy = dist::getStrategy(module);
  const std::string &form = strategy.context_parallel();
  DenseSet<Operation *> rings;
  SmallVector<std::pair<Operation *, std::string>> obstacles;
  bool hasSplitKeys = false;
  module.walk([&](ap::AttentionOp op) {
    if (!getKeyPositions(op, layouts).isSplit())
      return;
    hasSplitKeys = true;
    std::string obstacle = form == "heads"  ? splitHeads(op, layouts)
                           : form == "ring" ? findRingObstacle(op, layouts).str()
                                            : "";
    if (!obstacle.empty())
      obstacles.emplace_back(op, std::move(obstacle));
    else if (form == "ring")
      rings.insert(op);
  });
  warnOfObstacles(form, obstacles);
  if (!form.empty() && !hasSplitKeys)
    emitWarning(module.getLoc())
        << "context_parallel has no effect: "
        << (getContextAxes(layouts).empty()
                ? "its axis has one rank"
                : "no scaled dot-product attention has keys that its axis splits");
  if (form.empty() && hasSplitKeys) {
    strategy.set_context_parallel("gather");
    dist::setStrategy(module, strategy);
  }
  return rings;
}

} // namespace autopar
