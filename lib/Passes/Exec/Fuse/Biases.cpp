#include "Analysis/Matrices.h"
#include "Roots.h"

namespace autopar {

template <typename Op>
static Op getOnlyUser(Value value) {
  return value.hasOneUse() ? dyn_cast<Op>(*value.user_begin()) : nullptr;
}

/// One matrix whose columns are the result's last dimension.
static bool takesBias(ap::DotOp op) {
  Matrices matrices(op);
  return op.isPlain() && matrices.batch.empty() && matrices.n.size() == 1 &&
         op.getLetters()[2] == matrices.getOrder(2);
}

/// Mixed precision adds an f32 bias to the widened product. If the sum is narrowed again, the bias
/// is narrowed instead, as PyTorch's autocast has it.
static void foldBias(ap::DotOp op) {
  auto widened = getOnlyUser<ap::ConvertOp>(op);
  Value product = widened ? widened.getResult() : op.getResult();
  auto sum = getOnlyUser<ap::AddOp>(product);
  if (!sum)
    return;
  auto spread = sum->getOperand(sum->getOperand(0) == product).getDefiningOp<ap::BroadcastOp>();
  if (!spread || spread.getDims() != ArrayRef<int64_t>(rankOf(op) - 1) ||
      shapeOf(spread.getInput()) != shapeOf(op).take_back())
    return;
  Operation *last = sum;
  if (widened) {
    auto narrowed = getOnlyUser<ap::ConvertOp>(sum);
    if (!narrowed || narrowed.getType() != op.getType() ||
        elementOf(sum) != getAccumulatorType(elementOf(op)))
      return;
    last = narrowed;
  }
  TensorBuilder builder(op.getLoc(), last);
  Value bias = Tensor(builder, spread.getInput()).to(elementOf(op));
  last->getResult(0).replaceAllUsesWith(
      ap::DotOp::create(builder, op.getType(), op.getEquation(), op.getLhs(), op.getRhs(), bias));
}

void foldBiases(Block &block) {
  for (ap::DotOp op : llvm::filter_to_vector(block.getOps<ap::DotOp>(), takesBias))
    foldBias(op);
  ap::eraseDeadOps(block);
}

} // namespace autopar
