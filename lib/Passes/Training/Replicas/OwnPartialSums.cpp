// Local SGD and DGC take each replica's partial sum of a gradient. Sharding propagation passes one
// on only where that is cheap, so one that branches or is multiplied, as under weight
// normalisation, would be reduced before it reached its parameter. Instead, a replica goes on with
// its own partial sum times the number of replicas, which is its estimate of the full gradient.
//
// Work on samples still needs true sums, such as the gradients of batch statistics. So the ops
// behind a sum are copied: parameters follow the copies, and samples the originals. Most of one or
// the other are then dead.

#include "Replicas.h"

namespace autopar {

/// The replicas' axes that the layout is a partial sum over.
static Axes getPendingAxes(const Layout *layout, const Mesh &mesh) {
  if (!layout || layout->reduction != Reduction::Sum)
    return {};
  return subtract(layout->partial, subtract(layout->partial, dist::getReplicaAxes(mesh)));
}

void pinRecomputedSums(ap::EntryOp train, dist::Layouts &layouts) {
  for (Operation &op : llvm::make_early_inc_range(*train.getBody())) {
    if (getPhase(&op) != Phase::Backward)
      continue;
    for (Value result : op.getResults()) {
      const Layout *given = layouts.getGiven(result);
      if (getPendingAxes(given, layouts.getMesh()).empty())
        continue;
      auto builder = TensorBuilder::after(&op);
      Value sum = layouts.constrain({builder, result}, given->reduced());
      result.replaceAllUsesExcept(sum, sum.getDefiningOp());
    }
  }
}

namespace {

class OwnPartialSums {
public:
  explicit OwnPartialSums(dist::Layouts &layouts)
      : layouts(layouts),
        sampleAxes(dist::getAxes(layouts.getMesh(),
                                 {AxisRole::Data, AxisRole::Sharding, AxisRole::Time})) {}

  void visit(Operation *op) {
    if (auto taker = dyn_cast<dist::ReinterpretOp>(op)) {
      if (Value version = own.lookup(taker.getInput()))
        taker.getInputMutable().assign(version);
      return;
    }
    if (getPhase(op) != Phase::Backward || op->getNumResults() == 0 || needsTrueSums(op))
      return;
    auto operands = llvm::map_to_vector(op->getOpOperands(),
                                        [&](OpOperand &operand) { return getOwn(operand); });
    if (llvm::equal(operands, op->getOperands()))
      return;
    Operation *copy = OpBuilder(op).clone(*op);
    copy->setOperands(operands);
    for (auto [result, version] : llvm::zip_equal(op->getResults(), copy->getResults()))
      own[result] = version;
  }

private:
  bool needsTrueSums(Operation *op) {
    if (auto constraint = dyn_cast<dist::ConstrainOp>(op);
        constraint && !constraint.getKeepPartial())
      return true;
    return llvm::any_of(layouts.getSharding(op).value_or(Sharding()), [&](const Layout &layout) {
      return overlap(layout.getSplitAxes(), sampleAxes);
    });
  }

  Value getOwn(OpOperand &operand) {
    Value value = own.lookup_or(operand.get(), operand.get());
    const Layout *given = layouts.getGiven(value), *taken = layouts.getTaken(operand);
    Axes pending = getPendingAxes(given, layouts.getMesh());
    if (!taken || getPhase(value.getDefiningOp()) != Phase::Backward ||
        subtract(pending, taken->partial).empty())
      return value;
    Value &estimate = estimates[value];
    if (!estimate) {
      TensorBuilder builder(value.getDefiningOp(), operand.getOwner());
      Layout full = given->reduced(), unreduced = full;
      unreduced.partial = pending;
      estimate = layouts.reinterpret({builder, value}, unreduced, full) *
                 static_cast<double>(getGroupSize(pending));
      layouts.setSharding(estimate.getDefiningOp(), Sharding(3, full));
    }
    return estimate;
  }

  dist::Layouts &layouts;
  Axes sampleAxes;
  /// For a value that depends on a sum over the replicas, the version from the own partial sum.
  DenseMap<Value, Value> own;
  /// For a partial value, the replica's own partial sum times the number of replicas.
  DenseMap<Value, Value> estimates;
};

} // namespace

void keepPartialSumsApart(ap::EntryOp train, dist::Layouts &layouts) {
  OwnPartialSums partialSums(layouts);
  for (Operation &op : *train.getBody())
    partialSums.visit(&op);
  ap::eraseDeadOps(*train.getBody());
}

} // namespace autopar
