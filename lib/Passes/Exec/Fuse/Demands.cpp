#include "Passes/Stored.h"
#include "Roots.h"

namespace autopar {

bool isFusible(Operation *op) {
  if (isa_and_present<ap::ConstantOp>(op))
    return ap::isFree(op->getResult(0)) && sizeOf(op->getResult(0)) > 0;
  return isa_and_present<FusibleOp>(op);
}

Value withoutReshapes(Value value) {
  while (isa_and_present<ap::ReshapeOp, ap::AfterOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

namespace {

class Demands {
public:
  void visit(Operation *op) {
    if (auto library = dyn_cast<LibraryOp>(op))
      op =
          library.arrange([](OpOperand &operand) { return findAcceptedView(operand).has_value(); });
    for (OpOperand &operand : op->getOpOperands()) {
      // State changes while an entry runs, so what is kept of its old value is copied.
      if (isa<ap::WriteOp, ap::OutputOp, ap::ThenOp, ap::CheckIndexOp>(op) &&
          withoutReshapes(operand.get()).getDefiningOp<ap::ReadOp>()) {
        TensorBuilder builder(op, op);
        operand.set(ap::StopGradientOp::create(builder, operand.get()));
      }
      // A constant is filled in where it is needed, and each total of a loop gets its own.
      if (auto constant = operand.get().getDefiningOp<ap::ConstantOp>();
          constant && isFusible(constant))
        operand.set(OpBuilder(op).clone(*constant)->getResult(0));
      std::optional<StridedView> view = findAcceptedView(operand);
      demand(operand, view ? view->base : withoutReshapes(operand.get()));
    }
  }

  DenseSet<Value> demanded;

private:
  /// Demands `base`, and gives the operand its own copy of the view ops that lead from there, so
  /// that they stay views whatever else is put in memory.
  void demand(OpOperand &operand, Value base) {
    demanded.insert(base);
    for (OpOperand *link = &operand; link->get() != base;) {
      Operation *view = OpBuilder(link->getOwner()).clone(*link->get().getDefiningOp());
      link->set(view->getResult(0));
      link = &view->getOpOperand(0);
    }
  }

  /// The operand as strides, if its op is a library's that takes those. An all-gather can also read
  /// an unbroken part of a tensor.
  static std::optional<StridedView> findAcceptedView(OpOperand &operand) {
    auto library = dyn_cast<LibraryOp>(operand.getOwner());
    std::optional<StridedView> view =
        library || (isa<dist::AllGatherOp>(operand.getOwner()) && sizeOf(operand.get()) > 0)
            ? getStridedView(operand.get())
            : std::nullopt;
    bool isAccepted =
        view && (library ? library.acceptsStrides(operand.getOperandNumber(), view->strides)
                         : isDense(shapeOf(operand.get()), view->strides));
    return isAccepted ? view : std::nullopt;
  }

  static bool isDense(ArrayRef<int64_t> shape, ArrayRef<int64_t> strides) {
    int64_t step = 1;
    for (auto [size, stride] : llvm::zip_equal(llvm::reverse(shape), llvm::reverse(strides)))
      if (size != 1 && stride != std::exchange(step, step * size))
        return false;
    return true;
  }
};

} // namespace

DenseSet<Value> demandOperands(Block &block) {
  Demands demands;
  for (Operation &op : llvm::make_early_inc_range(block))
    if (!isa<FusibleOp, CombiningOp>(op))
      demands.visit(&op);
    else if (op.hasAttr(storedName))
      demands.demanded.insert(op.getResult(0));
  ap::eraseDeadOps(block);
  return std::move(demands.demanded);
}

} // namespace autopar
