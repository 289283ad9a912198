// Three sweeps. The first passes every partial sum on as far as it can go. The second, backward,
// prices each value's reduction: here, or as a share of the one it would join. The third passes on
// only the sums for which that share is cheaper.

#include "Analysis/Bounds.h"
#include "Assignments.h"

namespace autopar {

/// What one collective costs beyond its bytes.
constexpr double latencyBytes = 16384;

/// Whether the op may work on each partial sum of the operands in `set`. Addends of both signs, or
/// a zero, would give NaN where their sum times infinity, or over zero, is infinite.
static bool distributes(Operation *op, const ShardingRule::OperandSet &set, const Bounds &bounds) {
  return llvm::all_of(op->getOpOperands(), [&](OpOperand &other) {
    if (llvm::is_contained(set, other.getOperandNumber()) || !elementOf(other.get()).isFloat())
      return true;
    Range range = bounds.get(other.get());
    return isa<ap::DivOp>(op) ? !range.holdsZero() : range.isFinite();
  });
}

/// Passes the partial operands that `allows` admits through the op, and returns them.
static SmallVector<Value> passPartials(const EntrySharding &entry, OpSharding &sharded,
                                       const Axes &time, const Bounds &bounds,
                                       function_ref<bool(Value)> allows) {
  if (sharded.rule.getLinearSets().empty())
    return {};
  ShardingRule::Assignment &assignment = sharded.assignment;
  bool wasPending = !assignment.pending.empty();
  assignment.pending.clear();
  assignment.linear.clear();
  Axes split;
  for (const DimLayout &index : assignment.indices)
    llvm::append_range(split, index.getAxes());

  auto getPassed = [&](const ShardingRule::OperandSet &set, const Axes &barred) {
    SmallVector<Value> passed;
    Axes pending;
    for (unsigned number : set) {
      Value operand = sharded.op->getOperand(number);
      const Layout *given = entry.getGiven(operand);
      Axes partial = given ? subtract(given->partial, barred) : Axes();
      if (partial.empty() || given->reduction != Reduction::Sum || !operand.hasOneUse() ||
          given->dims != sharded.sharding[number].dims || overlap(split, partial) ||
          !allows(operand))
        continue;
      if (std::optional<Axes> both = unite(pending, partial)) {
        pending = *both;
        passed.push_back(operand);
      }
    }
    return std::pair(passed, pending);
  };

  SmallVector<Value> best;
  for (const ShardingRule::OperandSet &set : sharded.rule.getLinearSets()) {
    if (!distributes(sharded.op, set, bounds))
      continue;
    auto [passed, pending] = getPassed(set, {});
    // A sum over time takes its op into the loop, where no other operand may be known yet. The sum
    // over ranks can still wait.
    if (overlap(pending, time) && !llvm::all_of(sharded.op->getOperands(), [&](Value operand) {
          const Layout *given = entry.getGiven(operand);
          return !given || (overlap(given->partial, time) && llvm::is_contained(passed, operand));
        }))
      std::tie(passed, pending) = getPassed(set, time);
    if (passed.size() > best.size()) {
      best = passed;
      assignment.pending = pending;
      assignment.linear = set;
    }
  }
  if (wasPending || !best.empty())
    sharded.update();
  return best;
}

/// Whether the value is a parameter's gradient, but for views, conversions and additions.
static bool leadsToUpdate(Value value) {
  while (value.hasOneUse() && getPhase(value.getDefiningOp()) == Phase::Backward) {
    Operation *user = *value.user_begin();
    if (!user->hasTrait<View>() &&
        !isa<ap::ConvertOp, ap::AddOp, dist::ConstrainOp, dist::ReinterpretOp>(user))
      break;
    value = user->getResult(0);
  }
  return llvm::all_of(value.getUsers(), [](Operation *user) {
    return isa<ap::WriteOp>(user) || getPhase(user) == Phase::Update;
  });
}

void delayReductions(EntrySharding &entry, const Mesh &mesh) {
  Axes time = dist::getTimeAxes(mesh), batch = dist::getBatchAxes(mesh);
  if (entry.ops.empty())
    return;
  Bounds bounds;
  for (Operation &op : *entry.ops.front().op->getBlock())
    bounds.add(&op);
  std::vector<SmallVector<Value>> passed;
  for (OpSharding &sharded : entry.ops)
    passed.push_back(passPartials(entry, sharded, time, bounds, [](Value) { return true; }));

  DenseMap<Value, double> delayedCosts;
  auto getCost = [&](Value value) {
    const Layout &layout = *entry.getGiven(value);
    auto ranks = static_cast<double>(getGroupSize(layout.getSplitAxes()));
    double cost = latencyBytes + static_cast<double>(bytesOf(value)) / ranks;
    // A sum over samples or tokens is made in f32 if a conversion follows, although that doubles
    // its bytes.
    bool isCoarse = getAccumulatorType(elementOf(value)) != elementOf(value);
    return delayedCosts.lookup_or(
        value,
        isCoarse && (overlap(layout.partial, batch) || leadsToUpdate(value)) ? 4 * cost : cost);
  };
  for (auto [sharded, operands] :
       llvm::zip_equal(llvm::reverse(entry.ops), llvm::reverse(passed))) {
    // An op that takes the partial sums themselves reduces nothing, and one that takes a shard of
    // their total needs only the first half of an all-reduce.
    for (auto [operand, taken] : llvm::zip(sharded.op->getOperands(), sharded.sharding)) {
      const Layout *given = entry.getGiven(operand);
      if (isa<dist::ReinterpretOp>(sharded.op) && !taken.partial.empty())
        delayedCosts[operand] = 0;
      else if (given && operand.hasOneUse() && overlap(given->partial, taken.getSplitAxes()))
        delayedCosts[operand] = getCost(operand) / 2;
    }
    if (operands.empty())
      continue;
    bool reducesToo = sharded.sharding.back().partial != sharded.assignment.pending;
    double share =
        getCost(sharded.op->getResult(0)) / static_cast<double>(operands.size() + reducesToo);
    for (Value operand : operands)
      if (share < getCost(operand))
        delayedCosts[operand] = share;
  }

  for (OpSharding &sharded : entry.ops)
    passPartials(entry, sharded, time, bounds,
                 [&](Value operand) { return delayedCosts.contains(operand); });
}

} // namespace autopar
