// Between entries, all replicas of the state are bitwise equal, and a collective gives all its
// members the same bits. So replicas can differ only in what each computes from there by ops that a
// CPU and a GPU may round differently.

#include "autopar/Passes/Passes.h"

namespace autopar {

#define GEN_PASS_DEF_SYNCREPLICASPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

bool isFloat(Value value) { return elementOf(value).isFloat(); }

/// Whether every device gives the same bits for the same operands.
bool isExact(Operation *op) {
  if (op->getNumOperands() == 0 || op->hasTrait<View>() ||
      isa<ap::PadOp, ap::ConcatOp, ap::GatherOp, ap::SelectOp, ap::CompareOp, ap::PhiloxOp,
          dist::ConstrainOp, dist::ReinterpretOp>(op))
    return true;
  if (llvm::none_of(op->getOperands(), isFloat) && llvm::none_of(op->getResults(), isFloat))
    return true;
  // IEEE 754 fixes these, but some CPUs flush what is subnormal when they round it to 16 bits.
  Type element = elementOf(op->getResult(0));
  return (element.isF32() || element.isF64()) &&
         isa<ap::AddOp, ap::SubOp, ap::MulOp, ap::DivOp, ap::NegOp, ap::AbsOp, ap::ConvertOp>(op);
}

class Synchronizer {
public:
  explicit Synchronizer(ModuleOp module)
      : layouts(module), data(dist::getAxes(layouts.getMesh(), {AxisRole::Data})) {}

  void run(ap::EntryOp entry) {
    DenseSet<Value> unequal;
    auto isUnequal = [&](Value value) { return unequal.contains(value); };
    for (Operation &op : *entry.getBody()) {
      if (isa<ap::WriteOp, ap::OutputOp, ap::ThenOp>(op) && isUnequal(op.getOperand(0)))
        synchronize(op.getOpOperand(0));
      for (Value result : op.getResults())
        if (const Layout *layout = layouts.getGiven(result);
            layout && !getReplicaAxes(*layout).empty() && sizeOf(result) > 0 &&
            (!isExact(&op) || llvm::any_of(op.getOperands(), isUnequal)))
          unequal.insert(result);
    }
  }

private:
  /// The parts of `dp` along which a tensor has copies.
  Axes getReplicaAxes(const Layout &layout) const {
    return subtract(subtract(data, layout.getSplitAxes()), layout.partial);
  }

  /// Has each replica keep only a part of the value. Resharding gathers the rest from the others.
  void synchronize(OpOperand &operand) {
    Layout wanted = *layouts.getTaken(operand);
    if (getReplicaAxes(wanted).empty())
      return;
    TensorBuilder builder(operand.getOwner(), operand.getOwner());
    auto keepPart = [&](const Tensor &x, const Layout &layout) {
      Layout part = splitFurther(layout, getReplicaAxes(layout));
      return withLayouts(layouts.constrain(x, part), {part, part});
    };
    Tensor x(builder, operand.get());
    if (x.rank() > 0)
      return operand.set(keepPart(x, wanted));
    // A scalar has no dimension to split.
    Layout vector = Layout::replicated(Shape{1});
    auto reshape = [&](const Tensor &y, const Layout &from, const Layout &to) {
      Value result = ap::ReshapeOp::create(builder, y.type().clone(to.getShape()), y);
      return withLayouts({builder, result}, {from, to});
    };
    operand.set(reshape(keepPart(reshape(x, wanted, vector), vector), vector, wanted));
  }

  Tensor withLayouts(const Tensor &x, const Sharding &sharding) {
    layouts.setSharding(Value(x).getDefiningOp(), sharding);
    return x;
  }

  dist::Layouts layouts;
  Axes data;
};

struct SyncReplicas : impl::SyncReplicasPassBase<SyncReplicas> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &strategy) override {
    if (!isMixed(strategy) || strategy.communication().has_local_sgd())
      return success();
    if (failed(requireLayouts(module)))
      return failure();
    for (ap::EntryOp entry : module.getOps<ap::EntryOp>())
      Synchronizer(module).run(entry);
    return success();
  }
};

} // namespace
} // namespace autopar
