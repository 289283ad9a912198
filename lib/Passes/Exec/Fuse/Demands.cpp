#include "Analysis/Matrices.h"
#include "Roots.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace autopar {

bool isFusible(Operation *op) {
  if (isa_and_present<ap::ConstantOp>(op))
    return ap::isFree(op->getResult(0)) && sizeOf(op->getResult(0)) > 0;
  return isa_and_present<FusibleOp>(op);
}

namespace {

class Demands {
public:
  void visit(Operation *op) {
    if (auto product = dyn_cast<ap::DotOp>(op))
      return visitProduct(product);
    for (OpOperand &operand : op->getOpOperands()) {
      // State changes while an entry runs, so what is kept of its old value is copied.
      if (isa<ap::WriteOp, ap::OutputOp, ap::ThenOp, ap::CheckIndexOp>(op) &&
          withoutReshapes(operand.get()).getDefiningOp<ap::ReadOp>()) {
        TensorBuilder builder(op->getLoc(), op);
        operand.set(ap::StopGradientOp::create(builder, operand.get()));
      }
      // A constant is filled in where it is needed, and each total of a loop gets its own.
      if (auto constant = operand.get().getDefiningOp<ap::ConstantOp>();
          constant && isFusible(constant))
        operand.set(OpBuilder(op).clone(*constant)->getResult(0));
      if (!takesView(operand))
        demandDense(operand);
    }
  }

  DenseSet<Value> demanded;

private:
  static Value withoutReshapes(Value value) {
    while (isa_and_present<ap::ReshapeOp, ap::AfterOp>(value.getDefiningOp()))
      value = value.getDefiningOp()->getOperand(0);
    return value;
  }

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

  void demandDense(OpOperand &operand) { demand(operand, withoutReshapes(operand.get())); }

  bool demandView(OpOperand &operand, function_ref<bool(ArrayRef<int64_t>)> accepts) {
    std::optional<StridedView> view = getStridedView(operand.get());
    if (!view || !accepts(view->strides))
      return false;
    demand(operand, view->base);
    return true;
  }

  /// Attention takes strides for every tensor whose rows are dense, and any for its bias.
  bool takesView(OpOperand &operand) {
    auto visitAttention = [&](auto op) {
      unsigned number = operand.getOperandNumber();
      unsigned firstMaskInput = op->getNumOperands() - op.getMaskInputs().size();
      if (number >= firstMaskInput || rankOf(operand.get()) != 4)
        return false;
      bool isBias = op.getBias() && number + 1 == firstMaskInput;
      ArrayRef<int64_t> shape = shapeOf(operand.get());
      return demandView(operand, [&](ArrayRef<int64_t> strides) {
        return isBias ||
               ((shape[3] == 1 || strides[3] == 1) && (shape[1] == 1 || strides[1] >= shape[3]));
      });
    };
    if (auto op = dyn_cast<ap::AttentionOp>(operand.getOwner()))
      return visitAttention(op);
    if (auto op = dyn_cast<ap::AttentionGradOp>(operand.getOwner()))
      return visitAttention(op);
    return false;
  }

  void visitProduct(ap::DotOp op) {
    Matrices matrices(op);
    std::array<std::string, 3> letters = op.getLetters();
    auto fitsDense = [&](unsigned tensor, Value value) {
      return matrices.getStrides(tensor, computeStrides(shapeOf(value))).has_value();
    };
    auto reorder = [](const Tensor &x, StringRef from, StringRef to) {
      return x.transpose(llvm::map_to_vector(
          to, [&](char letter) { return static_cast<int64_t>(from.find(letter)); }));
    };

    TensorBuilder builder(op.getLoc(), op);
    for (OpOperand &operand : op->getOpOperands()) {
      unsigned number = operand.getOperandNumber();
      if (number == 2) {
        demandDense(operand);
        continue;
      }
      if (demandView(operand, [&](ArrayRef<int64_t> strides) {
            return matrices.getStrides(number, strides).has_value();
          }))
        continue;
      if (!fitsDense(number, operand.get())) {
        operand.set(reorder({builder, operand.get()}, letters[number], matrices.getOrder(number)));
        letters[number] = matrices.getOrder(number);
      }
      demandDense(operand);
    }

    std::string order = fitsDense(2, op) ? letters[2] : matrices.getOrder(2);
    auto shape =
        llvm::map_to_vector(order, [&](char letter) { return matrices.getSize({&letter, 1}); });
    Tensor product(builder, ap::DotOp::create(builder, op.getType().clone(shape),
                                              letters[0] + "," + letters[1] + "->" + order,
                                              op.getLhs(), op.getRhs(), op.getBias()));
    op.getResult().replaceAllUsesWith(reorder(product, order, letters[2]));
    op.erase();
  }
};

} // namespace

DenseSet<Value> demandOperands(Block &block) {
  Demands demands;
  for (Operation &op : llvm::make_early_inc_range(block))
    if (!isa<FusibleOp, LoopOp>(op))
      demands.visit(&op);
  ap::eraseDeadOps(block);
  return std::move(demands.demanded);
}

} // namespace autopar
