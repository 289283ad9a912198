#include "Analysis/Digits.h"
#include "Roots.h"

namespace autopar {

/// Whether views and conversions have repeated the value along the digit.
static bool isRepeatedAlong(Value value, const Digit &digit) {
  Operation *op = value.getDefiningOp();
  if (!op || !(op->hasTrait<View>() || isa<ap::ConvertOp>(op)))
    return false;
  std::optional<OpDigits> digits = followDigit(op, 1, digit);
  if (!digits)
    return false;
  const std::optional<Digit> &before = digits->front();
  return !before || isRepeatedAlong(op->getOperand(0), *before);
}

/// The ops through which a value reaches a sum over the digit, each with the digit of its operand.
/// The last is the sum. Empty if anything else uses the value.
using SumPath = SmallVector<std::pair<Operation *, OpDigits>>;

static SumPath findSumPath(Value value, Digit digit) {
  SumPath path;
  while (value.hasOneUse()) {
    Operation *user = *value.user_begin();
    auto sum = dyn_cast<ap::ReduceOp>(user);
    if (!isa<ap::TransposeOp, ap::ReshapeOp, ap::ConvertOp>(user) &&
        !(sum && sum.getCombiner() == Combiner::Sum))
      break;
    std::optional<OpDigits> digits = followDigit(user, 0, digit);
    if (!digits)
      break;
    path.emplace_back(user, *digits);
    const std::optional<Digit> &next = digits->back();
    if (!next)
      return path;
    digit = *next;
    value = user->getResult(0);
  }
  return {};
}

/// Makes the path start from a value that is already summed over the digit.
static void shortenSumPath(const SumPath &path) {
  for (const auto &[op, digits] : path)
    if (const std::optional<Digit> &digit = digits.back())
      op->getResult(0).setType(digit->resize(getTensorType(op->getResult(0)), 1));
  Operation *sum = path.back().first;
  if (Value terms = sum->getOperand(0); sizeOf(terms) == sizeOf(sum->getResult(0))) {
    TensorBuilder builder(sum, sum);
    sum->getResult(0).replaceAllUsesWith(
        Tensor(builder, terms).reshape(shapeOf(sum->getResult(0))));
  }
}

/// The key and the value are operands 1 and 2, and so are their gradients among the results.
static bool groupKeysBy(Operation *op, const Digit &digit) {
  SmallVector<SumPath, 2> paths;
  for (unsigned number : {1, 2}) {
    if (!isRepeatedAlong(op->getOperand(number), digit))
      return false;
    if (isa<ap::AttentionGradOp>(op) && !op->getResult(number).use_empty() &&
        paths.emplace_back(findSumPath(op->getResult(number), digit)).empty())
      return false;
  }
  TensorBuilder builder(op, op);
  for (unsigned number : {1, 2}) {
    op->setOperand(number, sliceDigit({builder, op->getOperand(number)}, digit, 0, 1));
    if (isa<ap::AttentionGradOp>(op))
      op->getResult(number).setType(op->getOperand(number).getType());
  }
  llvm::for_each(paths, shortenSumPath);
  return true;
}

void groupRepeatedKeys(Block &block) {
  constexpr int64_t headDim = 2;
  for (Operation &op : block) {
    // A bias's gradient sums over samples for each head, and the keys' would sum the other way.
    auto gradient = dyn_cast<ap::AttentionGradOp>(op);
    if (gradient ? static_cast<bool>(gradient.getBiasGradient()) : !isa<ap::AttentionOp>(op))
      continue;
    int64_t heads = shapeOf(op.getOperand(1))[headDim];
    for (int64_t group = heads; group > 1; --group)
      if (heads % group == 0 && groupKeysBy(&op, {headDim, 1, group}))
        break;
  }
}

} // namespace autopar
