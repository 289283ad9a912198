#include "Passes/Training/Replicas/Replicas.h"
#include "autopar/Passes/Passes.h"
#include "mlir/IR/IRMapping.h"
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

/// For each op of the entry, an attribute that is equal for ops that compute the same.
DenseMap<Operation *, Attribute> getExpressions(ap::EntryOp entry) {
  DenseMap<Operation *, Attribute> expressions;
  Builder builder(entry.getContext());
  for (Operation &op : *entry.getBody()) {
    SmallVector<Attribute> parts;
    for (Value operand : op.getOperands())
      parts.append({expressions.lookup(operand.getDefiningOp()),
                    builder.getIndexAttr(cast<OpResult>(operand).getResultNumber())});
    if (isa<dist::ConstrainOp>(op)) {
      expressions[&op] = parts.front();
      continue;
    }
    parts.append({op.getName().getIdentifier(), builder.getTypeArrayAttr(op.getResultTypes())});
    if (Attribute properties = op.getPropertiesAsAttribute())
      parts.push_back(properties);
    expressions[&op] = builder.getArrayAttr(parts);
  }
  return expressions;
}

/// The entry @check runs before both training and evaluation, so it can hold no check that only one
/// of them makes.
DenseSet<Operation *> findOneSidedChecks(ModuleOp module) {
  std::array entries{ap::findEntry(module, ap::trainEntry),
                     ap::findEntry(module, ap::evaluateEntry)};
  if (!entries[0] || !entries[1])
    return {};
  DenseMap<Attribute, std::array<SmallVector<Operation *>, 2>> equals;
  for (auto [side, entry] : llvm::enumerate(entries)) {
    DenseMap<Operation *, Attribute> expressions = getExpressions(entry);
    for (ap::CheckIndexOp check : entry.getOps<ap::CheckIndexOp>())
      equals[expressions[check]][side].push_back(check);
  }
  DenseSet<Operation *> oneSided;
  for (const auto &sides : llvm::make_second_range(equals))
    if (sides[0].empty() || sides[1].empty())
      oneSided.insert_range(sides[0].empty() ? sides[1] : sides[0]);
  return oneSided;
}

class CheckPlacement {
public:
  CheckPlacement(ModuleOp module, bool replicasDrift)
      : module(module), symbols(module), layouts(module), oneSided(findOneSidedChecks(module)),
        replicasDrift(replicasDrift) {}

  void place(ap::EntryOp entry) {
    SmallVector<ap::CheckIndexOp> late;
    for (ap::CheckIndexOp check : llvm::to_vector(entry.getOps<ap::CheckIndexOp>())) {
      SmallVector<Operation *> ancestry = getAncestry(check);
      SetVector<ap::GlobalOp> sources;
      for (auto read : llvm::make_filter_range(ancestry, llvm::IsaPred<ap::ReadOp>))
        sources.insert(symbols.lookup<ap::GlobalOp>(cast<ap::ReadOp>(read).getGlobal()));
      bool readsState = llvm::any_of(sources, [](ap::GlobalOp global) { return global.isState(); });
      check.setSubject(getSubject(sources.getArrayRef(), readsState));
      if (oneSided.erase(check) || readsState ||
          llvm::any_of(ancestry, [&](Operation *op) { return communicates(op); })) {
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
    mergeEqualOps(entry);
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
    if (constraint && dist::uses(layouts.resolve(constraint.getLayoutAttr()), time))
      return mapping.map(constraint.getResult(), mapping.lookup(constraint.getInput()));
    Operation *copy = builder.clone(*op, mapping);
    if (!time.empty())
      copy->removeAttr(dist::shardingName);
  }

  /// Every rank needs the verdict, and one for all its micro-batches.
  std::array<ap::CheckIndexOp, 2> checkExtremes(ap::CheckIndexOp check) {
    TensorBuilder builder(check, check);
    auto checkOne = [&](Combiner extreme) {
      Tensor index = Tensor(builder, check.getInput()).reduceAll(extreme);
      if (replicasDrift)
        index = Replicas(layouts, Layout()).stackCopies(index).reduceAll(extreme);
      return ap::CheckIndexOp::create(builder, index, check.getLimitAttr(), check.getSubjectAttr(),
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
    TensorBuilder builder(entry, entry.getContext());
    for (ap::CheckIndexOp check : checks) {
      builder.setInsertionPoint(check);
      builder.setSite(check);
      Tensor index(builder, check.getInput());
      Tensor isValid = index.is(Predicate::Ge, 0);
      isValid = isValid & index.is(Predicate::Lt, static_cast<double>(check.getLimit()));
      allValid = allValid ? allValid & isValid : isValid;
    }
    for (ap::WriteOp write : writes) {
      if (write->isBeforeInBlock(checks.back()))
        write->moveAfter(checks.back());
      builder.setInsertionPoint(write);
      builder.setSite(write);
      Tensor old = ap::read(builder, symbols.lookup<ap::GlobalOp>(write.getGlobal()));
      write.getValueMutable().assign(
          select(allValid.broadcast(old.shape(), {}), {builder, write.getValue()}, old));
    }
  }

  ModuleOp module;
  SymbolTable symbols;
  dist::Layouts layouts;
  DenseSet<Operation *> oneSided;
  /// Under local SGD, a check on the weights may fail on one replica alone.
  bool replicasDrift;
};

struct Checks : impl::ChecksPassBase<Checks> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &strategy) override {
    if (failed(requirePrimitives(module)))
      return failure();
    CheckPlacement placement(module, strategy.communication().has_local_sgd());
    for (ap::EntryOp entry : llvm::to_vector(module.getOps<ap::EntryOp>()))
      if (entry.getLabel() != ap::checkEntry)
        placement.place(entry);
    placement.removeRepeats();
    return success();
  }
};

} // namespace
} // namespace autopar
