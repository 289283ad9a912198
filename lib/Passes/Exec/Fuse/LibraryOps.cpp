#include "Roots.h"

namespace autopar {

template <typename Op>
static Op getOnlyUser(Value value) {
  return value.hasOneUse() ? dyn_cast<Op>(*value.user_begin()) : nullptr;
}

/// Mixed precision adds an f32 bias to the widened matmul. If the sum is narrowed again, the bias
/// is narrowed instead, as PyTorch's autocast has it.
static void foldBias(LibraryOp op) {
  Value result = op->getResult(0);
  auto widened = getOnlyUser<ap::ConvertOp>(result);
  Value matmul = widened ? widened.getResult() : result;
  auto sum = getOnlyUser<ap::AddOp>(matmul);
  if (!sum)
    return;
  auto spread = sum->getOperand(sum->getOperand(0) == matmul).getDefiningOp<ap::BroadcastOp>();
  if (!spread || spread.getDims() != ArrayRef<int64_t>(rankOf(result) - 1) ||
      shapeOf(spread.getInput()) != shapeOf(result).take_back())
    return;
  Operation *last = sum;
  if (widened) {
    auto narrowed = getOnlyUser<ap::ConvertOp>(sum);
    if (!narrowed || narrowed.getType() != result.getType() ||
        elementOf(sum) != getAccumulatorType(elementOf(result)))
      return;
    last = narrowed;
  }
  TensorBuilder builder(op, last);
  Value bias = Tensor(builder, spread.getInput()).to(elementOf(result));
  Operation *biased = builder.clone(*op);
  biased->insertOperands(biased->getNumOperands(), bias);
  last->replaceAllUsesWith(biased);
}

static void widen(LibraryOp op) {
  auto isNarrow = [](Value x) { return getAccumulatorType(elementOf(x)) != elementOf(x); };
  TensorBuilder builder(op, op);
  // Not folded, since an operand that was narrowed must stay rounded.
  for (OpOperand &operand : op->getOpOperands())
    if (Value x = operand.get(); isNarrow(x))
      operand.set(ap::ConvertOp::create(builder, getTensorType(x).clone(builder.getF32Type()), x));
  builder.setInsertionPointAfter(op);
  for (Value result : llvm::make_filter_range(op->getResults(), isNarrow)) {
    auto narrowed = ap::ConvertOp::create(builder, result.getType(), result);
    result.replaceAllUsesExcept(narrowed, narrowed);
    result.setType(getTensorType(result).clone(builder.getF32Type()));
  }
}

void fitLibraryOps(Block &block, const Target &target) {
  for (LibraryOp op : llvm::to_vector(block.getOps<LibraryOp>())) {
    TensorBuilder builder(op, op);
    if (Tensors results = op.expand(builder, target); !results.empty())
      op->replaceAllUsesWith(llvm::to_vector_of<Value>(results));
    else if (op.takesBias(target))
      foldBias(op);
    else if (!op.takes16Bits(target))
      widen(op);
  }
  ap::eraseDeadOps(block);
}

} // namespace autopar
