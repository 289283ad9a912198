// A value is computed inside each kernel that needs it, unless that would read more memory or do
// much more work than storing it once.

#include "Roots.h"

namespace autopar {
namespace {

/// The most work, in vector instructions, that is repeated for a second user, for each copy that a
/// broadcast makes, and in one expression at all.
constexpr int64_t mostToRecompute = 64, mostToRepeat = 8, mostInExpression = 512;
/// Bounds the size of a body, and the depth of its recursion.
constexpr int64_t mostOps = 256;

/// Numbers a chain of operands that move elements; the empty one is 0. A body evaluates an op once
/// for each route to it, so n rounds of `x + shift(x)` evaluate the first 2^n times.
using Route = int;

/// What it takes to compute a value from memory.
struct Expression {
  DenseSet<std::pair<Operation *, Route>> ops;
  DenseSet<Value> leaves;
  bool looksUp = false;

  int64_t getCost() const {
    int64_t cost = 0;
    for (auto [op, route] : ops)
      cost += cast<FusibleOp>(op).getCost();
    return cost;
  }

  /// Whether it looks elements up in a larger tensor that is not resident anyway.
  bool outlivesTable(Value value) const {
    return looksUp && llvm::any_of(leaves, [&](Value leaf) {
             return sizeOf(leaf) > sizeOf(value) && isa<OpResult>(leaf) &&
                    leaf.getDefiningOp()->getNumOperands() > 0;
           });
  }

  int64_t getBytesRead(Value value) const {
    int64_t bytes = 0;
    for (Value leaf : leaves)
      bytes += std::min(sizeOf(leaf), sizeOf(value)) * getByteWidth(elementOf(leaf));
    return bytes;
  }
};

/// Whether a user reads each of the value's elements several times.
bool isRepeated(Value value) {
  return llvm::any_of(value.getUsers(), [&](Operation *user) {
    if (user->hasTrait<View>() && sizeOf(user->getResult(0)) == sizeOf(value))
      return isRepeated(user->getResult(0));
    return isa<ap::BroadcastOp, ap::GatherOp>(user) && sizeOf(user->getResult(0)) > sizeOf(value);
  });
}

/// Looks through widening conversions and reorderings, since the narrow value is the one to store.
bool hasOneUser(Value value) {
  return llvm::all_equal(value.getUsers()) && llvm::all_of(value.getUsers(), [](Operation *user) {
           auto convert = dyn_cast<ap::ConvertOp>(user);
           bool passesOn =
               convert ? convert.isWidening() : isa<ap::ReshapeOp, ap::TransposeOp>(user);
           return !passesOn || hasOneUser(user->getResult(0));
         });
}

bool isWorthStoring(Value value, const Expression &expression, bool isForGpu) {
  int64_t cost = expression.getCost();
  if (cost > mostInExpression || expression.ops.size() > mostOps)
    return true;
  if (cost > mostToRepeat && isRepeated(value))
    return true;
  if (hasOneUser(value))
    return false;
  // Each piece of a tensor that was computed in blocks costs every user a guarded load.
  if (llvm::count_if(expression.ops, [](auto part) { return isa<ap::PadOp>(part.first); }) > 2)
    return true;
  // A few rows of a table would keep all of it alive.
  if (expression.outlivesTable(value))
    return true;
  // Row statistics and biases are small beside the tensor itself. An f32 residual stream plus a
  // 16-bit branch is right on the bound, and a GPU's norm stores it while it has it in registers.
  int64_t excess = 2 * expression.getBytesRead(value) - 3 * bytesOf(value);
  return cost > mostToRecompute || (cost > 0 && (isForGpu ? excess >= 0 : excess > 0));
}

} // namespace

Roots chooseRoots(Block &block, DenseSet<Value> demanded, bool isForGpu) {
  Roots roots{std::move(demanded)};
  DenseMap<Value, Expression> expressions;
  DenseMap<std::pair<OpOperand *, Route>, Route> routes;
  for (Operation &op : block) {
    if (isa<CombiningOp>(op))
      roots.all.insert(op.getResult(0));
    if (!isFusible(&op))
      continue;
    Value value = op.getResult(0);
    Expression expression;
    expression.ops.insert({&op, 0});
    for (auto [number, operand] : llvm::enumerate(op.getOperands())) {
      if (!roots.isInlined(operand)) {
        expression.leaves.insert(operand);
        continue;
      }
      const Expression &part = expressions[operand];
      for (auto [inner, route] : part.ops) {
        if (!isa<ElementwiseOp>(op))
          route = routes.try_emplace({&op.getOpOperand(number), route}, routes.size() + 1)
                      .first->second;
        expression.ops.insert({inner, route});
      }
      expression.looksUp |= part.looksUp;
      expression.leaves.insert_range(part.leaves);
    }
    expression.looksUp |= isa<ap::GatherOp>(op);
    // A view adds no work of its own, and may be the one that a library was given.
    if (roots.demanded.contains(value) ||
        (!op.hasTrait<View>() && isWorthStoring(value, expression, isForGpu)))
      roots.all.insert(value);
    else
      expressions[value] = std::move(expression);
  }
  return roots;
}

} // namespace autopar
