#include "Classes.h"
#include "autopar/Core/Shard.h"
#include "autopar/Passes/Passes.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

namespace autopar {

#define GEN_PASS_DEF_PARTITIONPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

Combiner getCombiner(const Layout &layout) {
  if (layout.reduction == Reduction::Sum)
    return Combiner::Sum;
  return layout.reduction == Reduction::Max ? Combiner::Max : Combiner::Min;
}

/// An op on an empty shard computes nothing: its results are empty, or reductions of nothing.
std::optional<Tensors> localizeEmpty(const Localizer &local) {
  auto results = llvm::seq(local.op->getNumResults());
  bool hasNoWork =
      llvm::any_of(local.operands, [](Value operand) { return sizeOf(operand) == 0; }) ||
      llvm::any_of(results,
                   [&](unsigned n) { return local.getResultType(n).getNumElements() == 0; });
  if (!hasNoWork)
    return std::nullopt;
  Tensors constants;
  for (unsigned number : results)
    constants.push_back(Tensor::splat(local.builder, local.getResultType(number),
                                      getIdentity(getCombiner(local.getResultLayout(number)))));
  return constants;
}

Tensors localize(Localizer &local) {
  auto step = dyn_cast<dist::RedistributionOp>(local.op);
  if (step && dist::communicates(step.getStepKind()))
    return local.clone();
  if (std::optional<Tensors> constants = localizeEmpty(local))
    return *constants;
  if (step)
    return {dist::localizeStep(step.getStepKind(), local)};
  if (isa<dist::ReinterpretOp>(local.op))
    return {local.operands[0].reshape(local.getResultType(0).getShape())};
  return cast<ShardableOp>(local.op).localize(local);
}

Tensor accumulate(Combiner combiner, const Tensor &total, const Tensor &term) {
  if (sizeOf(total) == 0)
    return total;
  if (combiner == Combiner::Sum)
    return total + term;
  if (total.element().isInteger(1))
    return combiner == Combiner::Max ? total | term : total & term;
  return combiner == Combiner::Max ? total.make<ap::MaxOp>(Value(total), Value(term))
                                   : total.make<ap::MinOp>(Value(total), Value(term));
}

/// Builds the program of one class of ranks.
class ProgramBuilder {
public:
  ProgramBuilder(ModuleOp module, dist::Layouts &layouts, const Classes &classes,
                 const Classes::Class &own)
      : layouts(layouts), mesh(layouts.getMesh()), classes(classes), own(own),
        builder(TensorBuilder::atBlockEnd(module.getLoc(), module.getBody())),
        program(dist::ProgramOp::create(builder, own.ranks)) {
    program.getRegion().emplaceBlock();
  }

  void add(Operation *member) {
    builder.setInsertionPointToEnd(program.getBody());
    Operation *copy = builder.cloneWithoutRegions(*member);
    if (auto global = dyn_cast<ap::GlobalOp>(copy))
      return global.setType(getLocalType(global.getType(), *layouts.get(global)));

    builder.createBlock(&copy->getRegion(0));
    IRMapping values;
    auto all = llvm::to_vector(llvm::make_pointer_range(*cast<ap::EntryOp>(member).getBody()));
    for (ArrayRef<Operation *> ops = all; !ops.empty();) {
      std::optional<int64_t> loop = dist::getNumber(ops.front(), dist::loopName);
      ArrayRef<Operation *> stretch = ops.take_while(
          [&](Operation *op) { return dist::getNumber(op, dist::loopName) == loop; });
      ops = ops.drop_front(stretch.size());
      if (loop)
        addLoop(stretch, values);
      else
        for (Operation *op : stretch)
          addOp(op, own.ranks, values);
    }
  }

private:
  RankedTensorType getLocalType(RankedTensorType type, const Layout &layout) const {
    return type.clone(getLocalShape(layout, mesh, static_cast<int>(own.ranks.front())));
  }

  void addOp(Operation *op, ArrayRef<int64_t> positions, IRMapping &values) {
    builder.setLoc(op->getLoc());
    Sharding sharding = layouts.getSharding(op).value_or(Sharding());
    Localizer local{builder, mesh, positions, op, sharding};
    for (Value operand : op->getOperands())
      local.operands.emplace_back(builder, values.lookup(operand));
    for (auto [result, shard] : llvm::zip_equal(op->getResults(), localize(local)))
      values.map(result, Value(shard));
  }

  /// One repeat for each run of micro-batches. The totals pass from one to the next.
  void addLoop(ArrayRef<Operation *> ops, IRMapping &outside) {
    auto sums =
        llvm::filter_to_vector(ops, [&](Operation *op) { return layouts.isAccumulation(op); });
    SetVector<Value> inputs;
    for (Operation *op : ops)
      for (Value operand : op->getOperands())
        if (outside.contains(operand))
          inputs.insert(operand);
    auto localInputs = llvm::map_to_vector(inputs, [&](Value x) { return outside.lookup(x); });
    SmallVector<Value> totals;
    for (Operation *sum : sums) {
      const Layout &layout = *layouts.getTaken(sum->getOpOperand(0));
      RankedTensorType type = getLocalType(getTensorType(sum->getResult(0)), layout);
      builder.setLoc(sum->getLoc());
      totals.push_back(Tensor::splat(builder, type.clone(getAccumulatorType(type.getElementType())),
                                     getIdentity(getCombiner(layout))));
    }

    for (const Classes::Run &run : own.runs) {
      auto repeat =
          dist::RepeatOp::create(builder, ops.front()->getLoc(), ValueRange(totals).getTypes(),
                                 run.count, run.first, localInputs, totals);
      Block *body = builder.createBlock(&repeat.getRegion());
      for (Value operand : repeat.getOperands())
        body->addArgument(operand.getType(), operand.getLoc());
      IRMapping values;
      values.map(inputs, body->getArguments());
      SmallVector<int64_t> positions = classes.getPositions(own, run);
      SmallVector<Value> next;
      for (Operation *op : ops) {
        if (next.size() == sums.size() || op != sums[next.size()]) {
          addOp(op, positions, values);
          continue;
        }
        builder.setLoc(op->getLoc());
        Tensor total(builder, body->getArgument(inputs.size() + next.size()));
        Tensor term(builder, values.lookup(op->getOperand(0)));
        next.push_back(accumulate(getCombiner(*layouts.getTaken(op->getOpOperand(0))), total,
                                  sizeOf(term) == 0 ? total : term.widened()));
      }
      ap::YieldOp::create(builder, next);
      builder.setInsertionPointAfter(repeat);
      totals = repeat.getResults();
    }
    for (auto [sum, total] : llvm::zip_equal(sums, totals)) {
      builder.setLoc(sum->getLoc());
      Type element = elementOf(sum->getResult(0));
      outside.map(sum->getResult(0),
                  Value(sizeOf(total) == 0
                            ? Tensor::splat(builder, getTensorType(total).clone(element), 0)
                            : Tensor(builder, total).to(element)));
    }
  }

  dist::Layouts &layouts;
  const Mesh &mesh;
  const Classes &classes;
  const Classes::Class &own;
  TensorBuilder builder;
  dist::ProgramOp program;
};

/// What uses time must be in a loop, and only a loop's accumulations may leave it.
LogicalResult verifyOutlined(ModuleOp module, dist::Layouts &layouts) {
  Axes time = dist::getTimeAxes(layouts.getMesh());
  auto crossesTime = [&](Operation &op) {
    auto step = dyn_cast<dist::RedistributionOp>(op);
    return step && dist::communicates(step.getStepKind()) && overlap(layouts.getAxes(step), time);
  };
  for (ap::EntryOp entry : module.getOps<ap::EntryOp>()) {
    // The first op of each op's stretch of one loop.
    DenseMap<Operation *, Operation *> starts;
    for (Operation &op : *entry.getBody()) {
      std::optional<int64_t> loop = dist::getNumber(&op, dist::loopName);
      Operation *previous = op.getPrevNode();
      if (loop)
        starts[&op] = previous && dist::getNumber(previous, dist::loopName) == loop
                          ? starts.lookup(previous)
                          : &op;
      bool isMisplaced = llvm::any_of(op.getOperands(), [&](Value operand) {
        Operation *producer = operand.getDefiningOp(), *start = starts.lookup(producer);
        return start && (start == starts.lookup(&op)) == layouts.isAccumulation(producer);
      });
      if (loop)
        isMisplaced |= time.empty() || op.getNumResults() == 0 || isa<ap::ReadOp>(op) ||
                       (!layouts.isAccumulation(&op) && (op.use_empty() || crossesTime(op)));
      else if (crossesTime(op))
        isMisplaced = true;
      else
        isMisplaced |= !time.empty() && llvm::any_of(op.getResults(), [&](Value result) {
          return dist::uses(*layouts.getGiven(result), time);
        });
      if (isMisplaced)
        return op.emitOpError(
            "is not in the right loop over micro-batches; run --ap-outline first");
    }
  }
  return success();
}

struct Partition : impl::PartitionPassBase<Partition> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    dist::Layouts layouts(module);
    if (failed(requireResharded(module)) || failed(verifyOutlined(module, layouts)))
      return signalPassFailure();

    auto serial = llvm::filter_to_vector(llvm::make_pointer_range(*module.getBody()),
                                         llvm::IsaPred<ap::GlobalOp, ap::EntryOp>);
    Classes classes(module, layouts);
    for (const Classes::Class &own : classes.get()) {
      ProgramBuilder builder(module, layouts, classes, own);
      for (Operation *member : serial)
        builder.add(member);
    }
    for (Operation *op : serial)
      op->erase();
    simplify(module);
  }
};

} // namespace
} // namespace autopar
