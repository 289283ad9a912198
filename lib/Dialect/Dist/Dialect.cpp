#include "autopar/Dialect/Dist.h"
#include "autopar/Dialect/Sweep.h"
#include "autopar/Sharding/Shard.h"
#include "autopar/Support/Error.h"
#include "mlir/IR/Verifier.h"

namespace autopar::dist {
static LogicalResult verifyStep(RedistributionOp op);
} // namespace autopar::dist

#include "autopar/Dialect/DistDialect.cpp.inc"
#include "autopar/Dialect/DistEnums.cpp.inc"
#include "autopar/Dialect/DistInterfaces.cpp.inc"

#define GET_OP_CLASSES
#include "autopar/Dialect/Dist.cpp.inc"

namespace autopar::dist {

void DistDialect::initialize() {
  addDistAttributes();
  addOperations<
#define GET_OP_LIST
#include "autopar/Dialect/Dist.cpp.inc"
      >();
}

/// Runs a check that reads layouts, and reports what their parser refuses.
static LogicalResult withLayouts(Operation *op, function_ref<LogicalResult(Layouts &)> check) {
  try {
    Layouts layouts(op);
    return check(layouts);
  } catch (const Error &error) {
    return op->emitOpError(error.what());
  }
}

/// All indices below `count`, or of very many an even sample with the first and the last. The
/// verifier's time must not grow with the mesh, and loading an executable checks every rank.
static SmallVector<int64_t> sampleIndices(int64_t count) {
  int64_t chosen = std::min<int64_t>(count, 64);
  return llvm::map_to_vector(llvm::seq(chosen), [&](int64_t number) {
    return number * (count - 1) / std::max<int64_t>(chosen - 1, 1);
  });
}

/// Mesh positions that an op in a program runs at: its ranks, at its first micro-batch.
static SmallVector<int64_t> getPositions(Operation *op, const Mesh &mesh) {
  auto loop = op->getParentOfType<RepeatOp>();
  int64_t times = getGroupSize(getTimeAxes(mesh));
  int64_t time = loop ? std::clamp<int64_t>(loop.getFirst(), 0, times - 1) : 0;
  ArrayRef<int64_t> ranks = op->getParentOfType<ProgramOp>().getRanks();
  return llvm::map_to_vector(sampleIndices(std::ssize(ranks)), [&](int64_t index) {
    return time * (mesh.getNumRanks() / times) + ranks[index];
  });
}

/// Checks that `type` is the layout's global shape or, in a program, each rank's local one.
static LogicalResult verifyLayout(Operation *op, const Layout &layout, RankedTensorType type,
                                  const Mesh &mesh) {
  auto fits = [&](int64_t rank) {
    return type == getLocalType(type.getElementType(), layout, mesh, static_cast<int>(rank));
  };
  bool isRight = op->getParentOfType<ProgramOp>() ? llvm::all_of(getPositions(op, mesh), fits)
                                                  : ArrayRef(layout.getShape()) == type.getShape();
  if (!isRight)
    return op->emitOpError() << "has the layout " << layout.str(mesh) << " for " << type;
  return success();
}

static LogicalResult verifyLayouts(Operation *op, ShardingAttr attribute, Layouts &layouts) {
  if (attribute.getOperands().size() != op->getNumOperands() ||
      attribute.getResults().size() != op->getNumResults())
    return op->emitOpError("needs one layout for each operand and each result");
  auto texts = llvm::concat<const LayoutAttr>(attribute.getOperands(), attribute.getResults());
  for (auto [text, value] :
       llvm::zip_equal(texts, llvm::concat<Value>(op->getOperands(), op->getResults())))
    if (!isTensorOf(value.getType(), Elements::Any) ||
        failed(verifyLayout(op, layouts.resolve(text), getTensorType(value), layouts.getMesh())))
      return op->emitOpError("has layouts that do not fit its types");
  return success();
}

static LogicalResult verifySharding(ShardableOp op, ShardingAttr attribute, Layouts &layouts) {
  // Attributes are verified before their op, whose rule presumes that it is valid.
  OperationName name = op->getName();
  auto isValid = [](Region &region) {
    return llvm::all_of(region.getOps(),
                        [](Operation &inner) { return succeeded(verify(&inner)); });
  };
  if (failed(name.verifyInvariants(op)) || !llvm::all_of(op->getRegions(), isValid) ||
      failed(name.verifyRegionInvariants(op)) || failed(verifyLayouts(op, attribute, layouts)))
    return failure();
  ShardingRule rule = op.getShardingRule();
  // An op runs on the stages that hold all its tensors, and alike on each.
  Sharding sharding = layouts.getSharding(op).value_or(Sharding());
  bool hasOnePlace = llvm::all_equal(llvm::map_range(sharding, std::mem_fn(&Layout::stages)));
  for (Layout &layout : sharding)
    layout.stages.clear();
  if (!hasOnePlace || rule.apply(rule.infer(sharding)) != sharding)
    return op.emitOpError() << "has layouts that break its rule " << rule.str();
  return success();
}

LogicalResult DistDialect::verifyOperationAttribute(Operation *op, NamedAttribute attribute) {
  StringRef name = attribute.getName();
  auto text = dyn_cast<StringAttr>(attribute.getValue());
  bool isLayout = isa<StringAttr, LayoutAttr>(attribute.getValue());
  auto global = dyn_cast<ap::GlobalOp>(op);
  auto sharding = dyn_cast<ShardingAttr>(attribute.getValue());
  return withLayouts(op, [&](Layouts &layouts) -> LogicalResult {
    if (isa<ModuleOp>(op) &&
        (name == meshName
             ? text || isa<MeshAttr>(attribute.getValue())
             : name == strategyName && (text || isa<StrategyAttr>(attribute.getValue())))) {
      if (auto time = layouts.getMesh().findAxis(AxisRole::Time); time && time->index != 0)
        return op->emitOpError("needs the axis 'micro' to be the first of its mesh");
      return success();
    }
    if (global && failed(op->getName().verifyInvariants(op)))
      return failure();
    if (text && global && name == axesName) {
      if (std::ssize(parseDimAxes(text, layouts.getMesh())) != global.getType().getRank())
        return op->emitOpError("needs one entry in its axes for each dimension");
      return success();
    }
    if (isLayout && global && name == layoutName) {
      const Layout &layout = layouts.resolve(attribute.getValue());
      if (!layout.partial.empty())
        return op->emitOpError("cannot be partial");
      return verifyLayout(op, layout, global.getType(), layouts.getMesh());
    }
    if (isLayout && global && (name == gradientLayoutName || name == updateLayoutName)) {
      const Layout &layout = layouts.resolve(attribute.getValue()), *own = layouts.get(global);
      if (!own || !layout.partial.empty() || layout.getShape() != own->getShape())
        return op->emitOpError() << "needs a " << name << " with the shape of its dist.layout";
      return success();
    }
    if (auto number = dyn_cast<IntegerAttr>(attribute.getValue());
        number && number.getType().isSignlessInteger(64) && llvm::isUInt<31>(number.getInt()) &&
        (name == tapsName || (isa<RedistributionOp>(op) && name == communicatorName) ||
         (isa<AllGatherOp, ReduceScatterOp, AllReduceOp>(op) && name == chunksName) ||
         (isa<PermuteOp>(op) && name == shiftName)))
      return success();
    auto list = dyn_cast<ArrayAttr>(attribute.getValue());
    if (isa<ap::EntryOp>(op) && (name == scheduleName || name == sweepScheduleName
                                     ? list && llvm::all_of(list, llvm::IsaPred<ScheduleAttr>)
                                     : name == bubbleName && isa<FloatAttr>(attribute.getValue())))
      return success();
    if (isa<LoopOp, RepeatOp>(op) && name == sweepName && isa<UnitAttr>(attribute.getValue()))
      return success();
    if (sharding && isa<ShardableOp>(op) && name == shardingName)
      return verifySharding(cast<ShardableOp>(op), sharding, layouts);
    return op->emitOpError() << "cannot have the attribute " << name << " = "
                             << attribute.getValue();
  });
}

// Ops

LogicalResult ConstrainOp::verify() {
  return withLayouts(*this, [&](Layouts &layouts) -> LogicalResult {
    const Layout &layout = layouts.resolve(getLayoutAttr());
    if (!layout.partial.empty() || !layout.stages.empty())
      return emitOpError("fixes splits only; its layout cannot be partial or name stages");
    return verifyLayout(*this, layout, getType(), layouts.getMesh());
  });
}

ShardingRule ConstrainOp::getShardingRule() {
  ShardingRule rule = getElementwiseRule(*this);
  if (getKeepPartial())
    rule.addLinear({0});
  return rule;
}

Tensors ConstrainOp::buildGradient(const Backward &at) { return {at.gradient}; }

LogicalResult ReinterpretOp::verify() {
  return withLayouts(*this, [&](Layouts &layouts) -> LogicalResult {
    if (failed(verifyLayouts(*this, getSharding(), layouts)))
      return failure();
    const Mesh &mesh = layouts.getMesh();
    auto countElements = [&](const Layout &layout, int rank) {
      return getLocalType(elementOf(getInput()), layout, mesh, rank).getNumElements();
    };
    for (int rank : sampleIndices(mesh.getNumRanks()))
      if (countElements(*layouts.getTaken(getInputMutable()), rank) !=
          countElements(*layouts.getGiven(getResult()), rank))
        return emitOpError() << "changes the size of rank " << rank << "'s shard";
    return success();
  });
}

static LogicalResult verifyStep(RedistributionOp op) {
  return withLayouts(op, [&](Layouts &layouts) -> LogicalResult {
    if (failed(verifyLayouts(op, op.getSharding(), layouts)))
      return failure();
    Step step = layouts.getStep(op);
    const Mesh &mesh = layouts.getMesh();
    if (step.source.getShape() != step.target.getShape() || !getStepAxes(step, mesh))
      return op.emitOpError() << "cannot turn " << step.source.str(mesh) << " into "
                              << step.target.str(mesh);
    if (isa<PermuteOp>(op) &&
        (step.source == step.target) != (getNumber(op, shiftName).value_or(0) != 0))
      return op.emitOpError("needs a dist.shift between equal layouts, and only there");
    return success();
  });
}

Value createStep(TensorBuilder &builder, StepKind kind, Value input, ShardingAttr sharding,
                 StringRef reason) {
  OperationState state(builder.getLoc(), "dist." + std::string(getName(kind)), input,
                       input.getType());
  state.addAttribute("sharding", sharding);
  if (!reason.empty())
    state.addAttribute("reason", builder.getStringAttr(reason));
  return builder.OpBuilder::create(state)->getResult(0);
}

LogicalResult ProgramOp::verify() {
  return withLayouts(*this, [&](Layouts &layouts) -> LogicalResult {
    const Mesh &mesh = layouts.getMesh();
    int64_t count = mesh.getNumRanks() / getGroupSize(getTimeAxes(mesh));
    if (getRanks().empty() ||
        llvm::any_of(getRanks(), [&](int64_t rank) { return rank < 0 || rank >= count; }))
      return emitOpError() << "needs one or more ranks in [0, " << count << ")";
    if (llvm::adjacent_find(getRanks(), std::greater_equal()) != getRanks().end())
      return emitOpError("needs its ranks in ascending order, each once");
    return success();
  });
}

LogicalResult RepeatOp::verifyRegions() {
  Block *body = getBody();
  auto yield = body->empty() ? nullptr : dyn_cast<ap::YieldOp>(body->back());
  if (!yield || yield.getOperandTypes() != getTotals().getTypes() ||
      body->getArgumentTypes() != getOperandTypes())
    return emitOpError("needs a region that takes its operands and yields its totals");
  if (getTotals().empty() && !getChunk())
    return emitOpError("needs a total");
  if (llvm::range_size(body->getOps<SuspendOp>()) > (getChunk() ? 2 : 0))
    return emitOpError("may suspend at most twice, and only if it has a chunk");
  if (!isa<ap::EntryOp>((*this)->getParentOp()) || !(*this)->getParentOfType<ProgramOp>())
    return emitOpError("must stand in an entry of a dist.program");
  return withLayouts(*this, [&](Layouts &layouts) -> LogicalResult {
    int64_t times = getGroupSize(getTimeAxes(layouts.getMesh()));
    if (getFirst() < 0 || getCount() < 1 || getCount() > times - getFirst())
      return emitOpError() << "needs one or more of the micro-batches [0, " << times << ")";
    return success();
  });
}

/// `side` is 0 for the source and 1 for the target.
static LogicalResult verifyLink(Operation *op, ShardingAttr sharding, int side, Value value) {
  if (!cast<RepeatOp>(op->getParentOp()).getChunk())
    return op->emitOpError("must stand in a chunk of a pipeline");
  if (sharding.getOperands().size() != 1 || sharding.getResults().size() != 1)
    return op->emitOpError("needs a source and a target layout");
  return withLayouts(op, [&](Layouts &layouts) {
    std::array ends{&layouts.resolve(sharding.getOperands().front()),
                    &layouts.resolve(sharding.getResults().front())};
    return verifyLayout(op, *ends[side], getTensorType(value), layouts.getMesh());
  });
}

LogicalResult SendOp::verify() { return verifyLink(*this, getSharding(), 0, getInput()); }

LogicalResult ReceiveOp::verify() { return verifyLink(*this, getSharding(), 1, getResult()); }

LogicalResult PerRankOp::verify() {
  auto program = (*this)->getParentOfType<ProgramOp>();
  auto loop = (*this)->getParentOfType<RepeatOp>();
  if (!program || program.getRanks().size() * (loop ? loop.getCount() : 1) != getValues().size())
    return emitOpError("needs one value for each rank of the dist.program around it");
  return success();
}

} // namespace autopar::dist
