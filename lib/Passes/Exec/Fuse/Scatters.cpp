#include "ForGpus.h"

namespace autopar {

/// Whether the value is known to be the same all along its last dimension.
static bool isConstantAlongRows(Value value) {
  Operation *op = value.getDefiningOp();
  if (auto spread = dyn_cast_if_present<ap::BroadcastOp>(op))
    return !llvm::is_contained(spread.getDims(), rankOf(value) - 1) ||
           shapeOf(spread.getInput()).back() == 1;
  return getSplat(value) || (isa_and_present<ElementwiseOp>(op) &&
                             llvm::all_of(op->getOperands(), isConstantAlongRows));
}

/// Mixed precision rounds the result and widens it again, which is left out.
static Value skipRounding(ap::ScatterAddOp op) {
  auto narrowed = getOnlyUser<ap::ConvertOp>(op);
  auto widened = narrowed ? getOnlyUser<ap::ConvertOp>(narrowed) : nullptr;
  return widened && widened.getType() == op.getType() && getPhase(widened) == Phase::Backward &&
                 isGradientSum(widened)
             ? widened.getResult()
             : op.getResult();
}

static void sortScatter(ap::ScatterAddOp op) {
  // Below these sizes, a thread for each column that walks all indices takes less than the sort.
  constexpr int64_t fewestRows = 64, narrowest = 16;
  int64_t last = rankOf(op.getInput()) - 1;
  if (op.getDims() != ArrayRef<int64_t>{-1, last} || !elementOf(op).isFloat())
    return;
  int64_t limit = shapeOf(op)[0], width = shapeOf(op)[1], count = sizeOf(op.getInput()) / width;
  Value index = op.getIndices().front();
  if (count < fewestRows || width < narrowest || std::max(count, limit) > INT32_MAX ||
      !isConstantAlongRows(index))
    return;

  Value term = skipRounding(op), addend, rows = op.getInput();
  Operation *replaced = term.getDefiningOp(), *place = op;
  if (auto sum = getOnlyUser<ap::AddOp>(term); sum && isGradientSum(sum)) {
    addend = sum->getOperand(sum->getOperand(0) == term);
    replaced = sum;
    if (Operation *other = addend.getDefiningOp(); other && op->isBeforeInBlock(other))
      place = sum;
  }
  if (auto widened = rows.getDefiningOp<ap::ConvertOp>();
      widened && getAccumulatorType(elementOf(widened.getInput())) == elementOf(op))
    rows = widened.getInput();
  TensorBuilder builder(op, place);
  replaced->replaceAllUsesWith(exec::AddRowsOp::create(
      builder, op.getType(), Tensor(builder, rows).reshape({count, width}),
      Tensor(builder, index).slice(last, 0, 1).reshape(count), addend, limit));
}

void sortScatters(Block &block) {
  for (ap::ScatterAddOp op : llvm::to_vector(block.getOps<ap::ScatterAddOp>()))
    sortScatter(op);
  ap::eraseDeadOps(block);
}

} // namespace autopar
