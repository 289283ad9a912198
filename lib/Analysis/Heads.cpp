#include "Heads.h"

#include "autopar/Analysis/Activations.h"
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

} // namespace autopar
