#include "autopar/Passes/Passes.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/CSE.h"
#include "llvm/ADT/SetVector.h"

namespace autopar {

#define GEN_PASS_DEF_CHECKSPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

/// The op and everything it depends on, in the program's order.
SmallVector<Operation *> getAncestry(Operation *op) {
  SetVector<Operation *> ops;
  ops.insert(op);
  for (size_t next = 0; next < ops.size(); ++next)
    for (Value operand : ops[next]->getOperands())
      ops.insert(operand.getDefiningOp());
  SmallVector<Operation *> sorted(ops.getArrayRef());
  llvm::sort(sorted, [](Operation *a, Operation *b) { return a != b && a->isBeforeInBlock(b); });
  return sorted;
}

class CheckPlacement {
public:
  explicit CheckPlacement(ModuleOp module) : module(module), symbols(module), layouts(module) {}

  void place(ap::EntryOp entry) {
    SmallVector<ap::CheckIndexOp> late;
    for (ap::CheckIndexOp check : llvm::to_vector(entry.getOps<ap::CheckIndexOp>())) {
      SmallVector<Operation *> ancestry = getAncestry(check);
      SetVector<ap::GlobalOp> sources;
      for (auto read : llvm::make_filter_range(ancestry, llvm::IsaPred<ap::ReadOp>))
        sources.insert(symbols.lookup<ap::GlobalOp>(cast<ap::ReadOp>(read).getGlobal()));
      bool readsState = llvm::any_of(sources, [](ap::GlobalOp global) { return global.isState(); });
      check.setSubject(getSubject(sources.getArrayRef(), readsState));
      if (readsState || llvm::any_of(ancestry, [&](Operation *op) { return communicates(op); })) {
        llvm::append_range(late, checkExtremes(check));
        continue;
      }
      OpBuilder builder = OpBuilder::atBlockEnd(getCheckEntry().getBody());
      IRMapping mapping;
      for (Operation *op : ancestry)
        copyWithoutTime(op, builder, mapping);
      check.erase();
    }
    gateWrites(entry, late);
    ap::eraseDeadOps(*entry.getBody());
  }

  /// The entries usually check the same things.
  void removeRepeats() {
    ap::EntryOp entry = ap::findEntry(module, ap::checkEntry);
    if (!entry)
      return;
    IRRewriter rewriter(module.getContext());
    DominanceInfo dominance(entry);
    eliminateCommonSubExpressions(rewriter, dominance, entry);
    DenseSet<std::pair<Value, int64_t>> seen;
    for (ap::CheckIndexOp check : llvm::make_early_inc_range(entry.getOps<ap::CheckIndexOp>()))
      if (!seen.insert({check.getInput(), check.getLimit()}).second)
        check.erase();
  }

private:
  static std::string getSubject(ArrayRef<ap::GlobalOp> sources, bool readsState) {
    if (readsState || sources.empty())
      return "the model";
    auto names = llvm::map_range(
        sources, [](ap::GlobalOp input) { return "'" + input.getUserNames().front() + "'"; });
    return "input " + llvm::join(names, " or ");
  }

  /// The checks see a rank's whole batch at once, so with micro-batches they get new layouts.
  void copyWithoutTime(Operation *op, OpBuilder &builder, IRMapping &mapping) {
    Axes time = dist::getTimeAxes(layouts.getMesh());
    auto constraint = dyn_cast<dist::ConstrainOp>(op);
    if (constraint && dist::uses(layouts.parse(constraint.getLayoutAttr()), time))
      return mapping.map(constraint.getResult(), mapping.lookup(constraint.getInput()));
    Operation *copy = builder.clone(*op, mapping);
    if (!time.empty())
      copy->removeAttr(dist::shardingName);
  }

  /// Every rank needs the verdict, and one for all its micro-batches.
  static std::array<ap::CheckIndexOp, 2> checkExtremes(ap::CheckIndexOp check) {
    TensorBuilder builder(check.getLoc(), check);
    auto checkOne = [&](Combiner extreme) {
      return ap::CheckIndexOp::create(builder, Tensor(builder, check.getInput()).reduceAll(extreme),
                                      check.getLimitAttr(), check.getSubjectAttr(),
                                      check.getMessageAttr());
    };
    std::array checks{checkOne(Combiner::Max), checkOne(Combiner::Min)};
    check.erase();
    return checks;
  }

  bool communicates(Operation *op) {
    return llvm::any_of(op->getOpOperands(), [&](OpOperand &operand) {
      const Layout *given = layouts.getGiven(operand.get()), *taken = layouts.getTaken(operand);
      if (!given || !taken)
        return false;
      return !given->partial.empty() ||
             llvm::any_of(planRedistribution(*given, *taken, layouts.getMesh()),
                          [](const Step &step) { return dist::communicates(step.kind); });
    });
  }

  ap::EntryOp getCheckEntry() {
    ap::EntryOp entry = ap::findEntry(module, ap::checkEntry);
    return entry ? entry : ap::addEntry(module, ap::checkEntry);
  }

  void gateWrites(ap::EntryOp entry, ArrayRef<ap::CheckIndexOp> checks) {
    auto writes = llvm::to_vector(entry.getOps<ap::WriteOp>());
    if (checks.empty() || writes.empty())
      return;
    Tensor allValid;
    TensorBuilder builder(entry.getLoc(), entry.getContext());
    for (ap::CheckIndexOp check : checks) {
      builder.setInsertionPoint(check);
      builder.setLoc(check.getLoc());
      Tensor index(builder, check.getInput());
      Tensor isValid = index.is(Predicate::Ge, 0);
      isValid = isValid & index.is(Predicate::Lt, static_cast<double>(check.getLimit()));
      allValid = allValid ? allValid & isValid : isValid;
    }
    for (ap::WriteOp write : writes) {
      if (write->isBeforeInBlock(checks.back()))
        write->moveAfter(checks.back());
      builder.setInsertionPoint(write);
      builder.setLoc(write.getLoc());
      Tensor old = ap::read(builder, symbols.lookup<ap::GlobalOp>(write.getGlobal()));
      write.getValueMutable().assign(
          select(allValid.broadcast(old.shape(), {}), {builder, write.getValue()}, old));
    }
  }

  ModuleOp module;
  SymbolTable symbols;
  dist::Layouts layouts;
};

struct Checks : impl::ChecksPassBase<Checks> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(requirePrimitives(module)))
      return signalPassFailure();
    CheckPlacement placement(module);
    for (ap::EntryOp entry : llvm::to_vector(module.getOps<ap::EntryOp>()))
      if (entry.getLabel() != ap::checkEntry)
        placement.place(entry);
    placement.removeRepeats();
  }
};

} // namespace
} // namespace autopar
