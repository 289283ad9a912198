// To learn where the sequence lies in every tensor, the inputs' dimension 1 is split over a
// *tracer*, an axis that the mesh does not have, and completion spreads it. The tracer passes
// through the tensor-parallel regions, which tp itself could not. Outside them it then becomes tp.

#include "../Complete/Plan.h"
#include "Gathers.h"

namespace autopar {

#define GEN_PASS_DEF_SEQUENCEPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

class SequenceSplit {
public:
  SequenceSplit(ap::EntryOp entry, const SymbolTable &symbols, dist::Layouts &layouts, Axis tensor)
      : entry(entry), symbols(symbols), layouts(layouts), tensor(tensor),
        tracer{layouts.getMesh().getNumAxes(), 1, tensor.size} {}

  /// Returns whether any op was split.
  bool run(const DenseSet<Operation *> &activations) {
    EntryPlan traced = getPlan(), plan = getPlan();
    trace(traced);
    bool isSplit = false;
    for (auto [own, found] : llvm::zip_equal(plan.plans, traced.plans)) {
      own.isFixed |= isa<ap::ReadOp, ap::WriteOp, dist::ConstrainOp>(own.op) || usesTensorAxis(own);
      // An op with one number per token follows its neighbours. Around a split vocabulary,
      // splitting it would only turn each all-reduce into two collectives.
      if (!own.isFixed && activations.contains(own.op) && isWide(own.op))
        isSplit |= own.isFixed = adopt(own, found.assignment.indices);
    }
    spread(plan);
    delayReductions(plan, layouts.getMesh());
    for (OpPlan &op : plan.plans)
      if (isa<ShardableOp>(op.op))
        layouts.setSharding(op.op, op.sharding);
    return isSplit;
  }

private:
  EntryPlan getPlan() {
    return makePlan(entry, [&](Operation *op) { return layouts.getSharding(op); }, /*fixes=*/false);
  }

  void spread(EntryPlan &plan) const {
    spreadSplits(
        plan, layouts.getMesh(), [](Operation *) { return false; },
        [&](Operation *) { return dist::getBatchAxes(layouts.getMesh()); });
  }

  void trace(EntryPlan &plan) {
    for (OpPlan &op : plan.plans) {
      ap::GlobalOp global = ap::getAccessedGlobal(symbols, op.op);
      if (!global)
        continue;
      op.isFixed = true;
      ArrayRef<int64_t> shape = global.getType().getShape();
      if (global.getKind() != ap::GlobalKind::Input || shape.size() < 2 || shape[1] == 1)
        continue;
      DimLayout &sequence = op.assignment.indices[1];
      sequence = splitFurther({{sequence}}, {tracer}).dims.front();
      op.update();
      tokens = std::max(tokens, shape[0] * shape[1]);
    }
    spread(plan);
  }

  bool usesTensorAxis(const OpPlan &plan) const {
    return llvm::any_of(plan.assignment.indices, [&](const DimLayout &index) {
      return overlap(index.getAxes(), {{tensor}});
    });
  }

  bool isWide(Operation *op) const {
    return llvm::any_of(llvm::concat<Value>(op->getOperands(), op->getResults()),
                        [&](Value value) { return sizeOf(value) > tokens; });
  }

  /// Takes the traced splits, with tp for the tracer, if there are any and the rule allows them.
  bool adopt(OpPlan &plan, std::vector<DimLayout> indices) const {
    bool isTraced = false;
    for (DimLayout &index : indices) {
      for (Factor &factor : index.factors)
        for (Axis &axis : factor.axes)
          if (axis.index == tracer.index) {
            axis.index = tensor.index;
            isTraced = true;
          }
      index = index.canonical();
    }
    if (!isTraced || !plan.rule.apply({indices}))
      return false;
    plan.assignment = {indices};
    plan.update();
    return true;
  }

  ap::EntryOp entry;
  const SymbolTable &symbols;
  dist::Layouts &layouts;
  Axis tensor, tracer;
  int64_t tokens = 0;
};

LogicalResult splitSequence(ModuleOp module, const proto::Strategy &strategy) {
  if (failed(requireLayouts(module)))
    return failure();
  SymbolTable symbols(module);
  dist::Layouts layouts(module);
  Axes tensor = dist::getAxes(layouts.getMesh(), {AxisRole::Tensor});
  bool isSplit = false;
  for (ap::EntryOp entry : module.getOps<ap::EntryOp>()) {
    DenseSet<Operation *> activations = findActivationOps(entry, symbols);
    if (strategy.sequence_parallel() && !tensor.empty())
      isSplit |= SequenceSplit(entry, symbols, layouts, tensor.front()).run(activations);
    shareGathers(entry, activations, getSequenceAxes(layouts.getMesh(), strategy), layouts);
  }
  if (strategy.sequence_parallel() && !isSplit)
    emitWarning(module.getLoc())
        << "sequence_parallel has no effect: "
        << (tensor.empty() ? "the tensor-parallel axis has one rank"
                           : "no activation outside the tensor-parallel regions has the inputs' "
                             "dimension 1");
  return success();
}

struct Sequence : impl::SequencePassBase<Sequence> {
  void runOnOperation() override {
    auto isWanted = [&](const proto::Strategy &strategy) {
      return strategy.sequence_parallel() ||
             !getSequenceAxes(dist::Layouts(getOperation()).getMesh(), strategy).empty();
    };
    if (failed(applyStrategy(getOperation(), isWanted, [&](auto &strategy) {
          return splitSequence(getOperation(), strategy);
        })))
      signalPassFailure();
  }
};

} // namespace
} // namespace autopar
