#include "IgnoredRows.h"

#include "Analysis/Heads.h"
#include "autopar/Analysis/Kernel.h"
#include "autopar/Dialect/Matrices.h"

namespace autopar {

void hoistBefore(Value value, Operation *op) {
  DenseSet<Value> needed{value};
  SmallVector<Operation *> moved;
  for (Operation *at = value.getDefiningOp(); op->isBeforeInBlock(at); at = at->getPrevNode())
    if (llvm::any_of(at->getResults(), [&](Value result) { return needed.contains(result); })) {
      needed.insert_range(at->getOperands());
      moved.push_back(at);
    }
  for (Operation *producer : llvm::reverse(moved))
    producer->moveBefore(op);
}

/// Whether the op stays finite, with its gradient, on a row of zeros from the head. It would
/// otherwise pass a NaN to a bias or a learned scale. A sum of exponentials is never 0.
static bool staysFinite(Operation *op, const HeadRegion &region) {
  if (!isa<ap::DivOp, ap::LogOp, ap::Log1pOp, ap::SqrtOp, ap::RsqrtOp, ap::PowOp, ap::RemOp>(op))
    return true;
  if (isa<ap::PowOp>(op))
    return getSplat(op->getOperand(1)).value_or(0) >= 1;
  Value critical = getViewBase(op->getOperands().back());
  auto sum = critical.getDefiningOp<ap::ReduceOp>();
  return !region.ops.contains(critical.getDefiningOp()) ||
         (sum && sum.getInput().getDefiningOp<ap::ExpOp>());
}

/// A boolean for each row of the head, in their order, where nothing depends on the rows for which
/// it is false; or null.
static Value findRowMask(ap::DotOp head) {
  int64_t rank = std::ssize(Matrices(head).m);
  int64_t rows = llvm::product_of(shapeOf(head).take_front(rank));
  DenseSet<Value> derived{head};
  for (Operation *op = head; op; op = op->getNextNode())
    if (llvm::any_of(op->getOperands(), [&](Value x) { return derived.contains(x); }))
      derived.insert_range(op->getResults());
  auto dropsRows = [&](Operation *op) {
    return isa<ap::SelectOp>(op) && sizeOf(op->getResult(0)) == rows &&
           !derived.contains(op->getOperand(0)) && !derived.contains(op->getOperand(2));
  };

  Value mask;
  for (int64_t dim = 0; dim < rank; ++dim) {
    Digit digit{dim, 1, shapeOf(head)[dim]};
    if (digit.size == 1)
      continue;
    std::optional<HeadRegion> region = HeadRegion::find(head, digit, dropsRows);
    if (!region || !region->exits.empty())
      return nullptr;
    for (const auto &[op, digits] : region->ops) {
      if (!staysFinite(op, *region))
        return nullptr;
      if (!dropsRows(op))
        continue;
      Value condition = op->getOperand(0);
      if ((mask && mask != condition) || digits.front().value_or(digit).getStride(condition) !=
                                             digit.getStride(head) / (sizeOf(head) / rows))
        return nullptr;
      mask = condition;
    }
  }
  return mask;
}

ap::DotOp maskIgnoredRows(ap::DotOp head) {
  Value mask = findRowMask(head);
  if (!mask)
    return head;
  hoistBefore(mask, head);
  std::string rows = Matrices(head).m;
  std::array<std::string, 3> letters = head.getLetters();
  TensorBuilder builder(head, head);
  mask = Tensor(builder, mask).reshape(shapeOf(head).take_front(rows.size()));
  auto masked = ap::DotOp::create(builder, head.getType(),
                                  letters[0] + "," + letters[1] + "," + rows + "->" + letters[2],
                                  head.getLhs(), head.getRhs(), mask);
  head.replaceAllUsesWith(masked.getResult());
  head.erase();
  return masked;
}

} // namespace autopar
