#include "Heads.h"

#include "autopar/Analysis/Activations.h"
#include "autopar/Analysis/Kernel.h"
#include "autopar/Dialect/Matrices.h"

namespace autopar {

bool isWide(Value value, ap::DotOp head) { return 2 * sizeOf(value) > sizeOf(head); }

bool isRowWise(Operation *op) {
  return isa<ElementwiseOp, ap::BroadcastOp, ap::TransposeOp, ap::ReshapeOp, ap::SliceOp, ap::PadOp,
             ap::ConcatOp, ap::ReduceOp, ap::GatherOp>(op);
}

static bool isHead(ap::DotOp op, const DenseSet<Operation *> &activations) {
  Matrices matrices(op);
  std::array<std::string, 3> letters = op.getLetters();
  if (!activations.contains(op) || activations.contains(op.getRhs().getDefiningOp()) ||
      !op.isPlain() || sizeOf(op) == 0 || matrices.m.empty() || matrices.k.empty() ||
      letters[0] != matrices.m + matrices.k || letters[2] != matrices.m + matrices.n ||
      matrices.getSize(matrices.n) < std::max<int64_t>(matrices.getSize(matrices.k), 4))
    return false;
  SetVector<Value> wide;
  wide.insert(op);
  for (size_t next = 0; next < wide.size(); ++next)
    for (Operation *user : wide[next].getUsers()) {
      if (!isRowWise(user))
        return false;
      if (isWide(user->getResult(0), op))
        wide.insert(user->getResult(0));
    }
  return true;
}

SmallVector<SmallVector<ap::DotOp>> findHeads(ap::EntryOp entry, const SymbolTable &symbols) {
  DenseSet<Operation *> activations = findActivationOps(entry, symbols);
  SmallVector<SmallVector<ap::DotOp>> groups;
  for (Operation &op : *entry.getBody()) {
    // The ops of a custom gradient must stay in their order.
    if (isa<ap::CustomGradientOp, ap::PassGradientOp>(op))
      groups.clear();
    auto head = dyn_cast<ap::DotOp>(op);
    if (!head || !isHead(head, activations))
      continue;
    auto *group =
        llvm::find_if(groups, [&](auto &all) { return shapeOf(all.front()) == shapeOf(head); });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(head);
  }
  return groups;
}

std::optional<HeadRegion> HeadRegion::find(ArrayRef<ap::DotOp> heads, const Digit &digit,
                                           function_ref<bool(Operation *)> isEnd) {
  HeadRegion region;
  DenseMap<Value, Digit> inside;
  // What follows from the heads, but is not known until all their rows are.
  DenseSet<Value> behind;
  auto follow = [&](Operation *op) -> std::optional<OpDigits> {
    if (llvm::any_of(op->getOperands(), [&](Value x) { return behind.contains(x); }))
      return std::nullopt;
    std::optional<OpDigits> digits;
    if (llvm::is_contained(heads, op))
      digits = followDigit(op, op->getNumOperands(), digit);
    for (OpOperand &operand : op->getOpOperands())
      if (auto known = inside.find(operand.get()); known != inside.end()) {
        if (!digits && isRowWise(op))
          digits = followDigit(op, operand.getOperandNumber(), known->second);
        if (!digits || (*digits)[operand.getOperandNumber()] != known->second)
          return std::nullopt;
      }
    auto sum = dyn_cast<ap::ReduceOp>(op);
    bool isSeparable = digits && (digits->back() || (sum && sum.getCombiner() == Combiner::Sum));
    return isSeparable && (!getChunk(op) || getChunk(op) == getChunk(heads.front())) ? digits
                                                                                     : std::nullopt;
  };

  DenseSet<Operation *> ends;
  for (Operation *op = heads.front(); op; op = op->getNextNode()) {
    if (!llvm::is_contained(heads, op) && llvm::none_of(op->getOperands(), [&](Value x) {
          return inside.contains(x) || behind.contains(x);
        }))
      continue;
    std::optional<OpDigits> digits = follow(op);
    if (!digits && llvm::is_contained(heads, op))
      return std::nullopt;
    if (digits)
      region.ops[op] = *digits;
    if (digits && isEnd && isEnd(op))
      ends.insert(op);
    if (digits && digits->back() && !ends.contains(op))
      inside[op->getResult(0)] = digits->back().value_or(digit);
    else
      behind.insert_range(op->getResults());
  }
  for (Operation *op : region.ops.keys()) {
    if (ends.contains(op) ||
        llvm::all_of(op->getUsers(), [&](Operation *user) { return region.ops.contains(user); }))
      continue;
    if (isWide(op->getResult(0), heads.front()))
      return std::nullopt;
    region.exits.insert(op->getResult(0));
  }
  return region;
}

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
