// To learn where the sequence lies in every tensor, the inputs' dimension 1 is split over a
// *tracer*, an axis that the mesh does not have, and propagation spreads it. The tracer passes
// through the tensor-parallel regions, which tp itself could not. Outside them it then becomes tp.

#include "Assignments.h"
#include "ContextSplit.h"
#include "Gathers.h"
#include "Passes/Propagation/Context/Forms.h"

namespace autopar {

#define GEN_PASS_DEF_SEQUENCEPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

/// Starts from the ops' present layouts. Globals and constraints keep theirs.
EntrySharding reopen(ap::EntryOp entry, dist::Layouts &layouts, bool keepsConstraints = true) {
  EntrySharding shardings =
      startSharding(entry, [&](Operation *op) { return layouts.getSharding(op); }, /*fixes=*/false);
  for (OpSharding &own : shardings.ops)
    own.isFixed |= isa<ap::ReadOp, ap::WriteOp>(own.op) ||
                   (keepsConstraints && isa<dist::ConstrainOp>(own.op));
  return shardings;
}

void spread(EntrySharding &shardings, const Mesh &mesh, const Axes &barred) {
  spreadSplits(
      shardings, mesh, [](Operation *) { return false; }, [&](Operation *) { return barred; });
}

bool staysUnsharded(const ShardingRule &rule, const ShardingRule::Dims &dim) {
  return llvm::none_of(rule.getIndices(), [&](const ShardingRule::Index &index) {
    return llvm::any_of(index, [&](const ShardingRule::Dims &dims) {
      return dims.tensor == dim.tensor && dims.first <= dim.first &&
             dim.first < dims.first + dims.count;
    });
  });
}

/// A slice, a shift or a scan needs the full sequence, which would end its split over `axes`. This
/// offers the ops behind one what `split` makes of their layout's dimension. Returns whether any
/// took it.
bool resume(EntrySharding &shardings, const Axes &axes,
            function_ref<DimLayout(const DimLayout &)> split) {
  DenseMap<Value, size_t> sequences;
  bool isTaken = false;
  for (OpSharding &own : shardings.ops) {
    for (OpOperand &operand : own.op->getOpOperands()) {
      const Layout *given = shardings.getGiven(operand.get());
      if (!given || own.op->getNumResults() != 1)
        continue;
      unsigned number = operand.getOperandNumber();
      size_t dim = sequences.lookup_or(operand.get(), llvm::find_if(given->dims, [&](auto &d) {
                                                        return overlap(d.getAxes(), axes);
                                                      }) - given->dims.begin());
      if (dim == given->dims.size())
        continue;
      if (sequences.contains(operand.get()) && shapeOf(operand.get())[dim] > 1) {
        Layout offer = own.sharding[number];
        offer.dims[dim] = split(offer.dims[dim]);
        isTaken |= offerSplits(own, number, offer);
      }
      auto position = static_cast<int64_t>(dim);
      Value result = own.op->getResult(0);
      if (rankOf(result) == rankOf(operand.get()) &&
          staysUnsharded(own.rule, ShardingRule::operand(number, position)) &&
          staysUnsharded(own.rule, own.rule.result(0, position)))
        sequences[result] = dim;
    }
  }
  return isTaken;
}

class SequenceSplit {
public:
  SequenceSplit(ap::EntryOp entry, const SymbolTable &symbols, dist::Layouts &layouts, Axis tensor)
      : entry(entry), symbols(symbols), layouts(layouts), tensor(tensor),
        tracer{layouts.getMesh().getNumAxes(), 1, tensor.size, tensor.shares} {}

  /// Returns whether any op was split.
  bool run(const DenseSet<Operation *> &activations) {
    EntrySharding traced = reopen(entry, layouts, /*keepsConstraints=*/false),
                  shardings = reopen(entry, layouts);
    trace(traced);
    bool isSplit = false;
    for (auto [own, found] : llvm::zip_equal(shardings.ops, traced.ops)) {
      own.isFixed |= usesTensorAxis(own);
      // An op with one number per token follows its neighbours. Around a split vocabulary,
      // splitting it would only turn each all-reduce into two collectives.
      if (!own.isFixed && activations.contains(own.op) && isWide(own.op))
        isSplit |= own.isFixed = adopt(own, found.assignment.indices);
    }
    spread(shardings, layouts.getMesh(), dist::getBatchAxes(layouts.getMesh()));
    applySharding(shardings, layouts);
    return isSplit;
  }

private:
  DimLayout addTracer(const DimLayout &dim) const {
    return splitFurther({{dim}}, {tracer}).dims.front();
  }

  void trace(EntrySharding &shardings) {
    for (OpSharding &op : shardings.ops) {
      ap::GlobalOp global = ap::getAccessedGlobal(symbols, op.op);
      if (!global)
        continue;
      ArrayRef<int64_t> shape = global.getType().getShape();
      if (global.getKind() != ap::GlobalKind::Input || shape.size() < 2 || shape[1] == 1)
        continue;
      op.assignment.indices[1] = addTracer(op.assignment.indices[1]);
      op.update();
      tokens = std::max(tokens, shape[0] * shape[1]);
    }
    do
      spread(shardings, layouts.getMesh(), dist::getBatchAxes(layouts.getMesh()));
    while (resume(shardings, {tracer}, [&](const DimLayout &dim) { return addTracer(dim); }));
  }

  bool usesTensorAxis(const OpSharding &sharded) const {
    return llvm::any_of(sharded.assignment.indices, [&](const DimLayout &index) {
      return overlap(index.getAxes(), {{tensor}});
    });
  }

  bool isWide(Operation *op) const {
    return llvm::any_of(llvm::concat<Value>(op->getOperands(), op->getResults()),
                        [&](Value value) { return sizeOf(value) > tokens; });
  }

  /// Takes the traced splits, with tp for the tracer, if there are any and the rule allows them.
  bool adopt(OpSharding &sharded, std::vector<DimLayout> indices) const {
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
    if (!isTraced || !sharded.rule.apply({indices}))
      return false;
    sharded.assignment = {indices};
    sharded.update();
    return true;
  }

  ap::EntryOp entry;
  const SymbolTable &symbols;
  dist::Layouts &layouts;
  Axis tensor, tracer;
  int64_t tokens = 0;
};

void resumeContext(ap::EntryOp entry, const ContextSplit &context, dist::Layouts &layouts) {
  EntrySharding shardings = reopen(entry, layouts);
  auto split = [&](const DimLayout &dim) {
    return dim.isSplit() ? dim : context.get(dim.getSize());
  };
  bool isChanged = false;
  for (; resume(shardings, context.getAxes(), split); isChanged = true)
    spread(shardings, layouts.getMesh(), {});
  if (isChanged)
    applySharding(shardings, layouts);
}

LogicalResult splitSequence(ModuleOp module, const proto::Strategy &strategy) {
  if (failed(requireLayouts(module)))
    return failure();
  SymbolTable symbols(module);
  dist::Layouts layouts(module);
  Axes tensor = dist::getAxes(layouts.getMesh(), {AxisRole::Tensor});
  ContextSplit context(module, layouts.getMesh());
  bool isSplit = false;
  for (ap::EntryOp entry : module.getOps<ap::EntryOp>()) {
    if (!context.getAxes().empty())
      resumeContext(entry, context, layouts);
    if (strategy.sequence_parallel() && !tensor.empty())
      isSplit |= SequenceSplit(entry, symbols, layouts, tensor.front())
                     .run(findActivationOps(entry, symbols));
  }
  DenseSet<Operation *> rings = applyContextForm(module, layouts);
  for (ap::EntryOp entry : module.getOps<ap::EntryOp>())
    shareGathers(entry, findActivationOps(entry, symbols),
                 getRegatheredAxes(layouts.getMesh(), strategy), rings, layouts);
  if (strategy.sequence_parallel() && !isSplit)
    emitWarning(module.getLoc())
        << "sequence_parallel has no effect: "
        << (tensor.empty() ? "the tensor-parallel axis has one rank"
                           : "no activation outside the tensor-parallel regions has the inputs' "
                             "dimension 1");
  return success();
}

struct Sequence : impl::SequencePassBase<Sequence> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &strategy) override {
    bool isWanted = strategy.sequence_parallel() || !strategy.context_parallel().empty() ||
                    !getRegatheredAxes(dist::Layouts(module).getMesh(), strategy).empty();
    return isWanted ? splitSequence(module, strategy) : success();
  }
};

} // namespace
} // namespace autopar
