// Three sweeps. The first passes every partial sum on as far as it can go. The second, backward,
// prices each value's reduction: here, or as a share of the one it would join. The third passes on
// only the sums for which that share is cheaper.

#include "Analysis/Bounds.h"
#include "Assignments.h"

namespace autopar {

/// What one collective costs beyond its bytes.
constexpr double latencyBytes = 16384;

/// Whether the op may work on each term of the operands in `set`. Terms of both signs, or a term of
/// zero, would give NaN where their sum times infinity, or over zero, is infinite.
static bool distributes(Operation *op, const ShardingRule::OperandSet &set, const Bounds &bounds) {
  return llvm::all_of(op->getOpOperands(), [&](OpOperand &other) {
    if (llvm::is_contained(set, other.getOperandNumber()) || !elementOf(other.get()).isFloat())
      return true;
    Range range = bounds.get(other.get());
    return isa<ap::DivOp>(op) ? !range.holdsZero() : range.isFinite();
  });
}

/// Passes the partial operands that `allows` admits through the op, and returns them.
static SmallVector<Value> passPartials(const EntryPlan &entry, OpPlan &plan, const Axes &time,
                                       const Bounds &bounds, function_ref<bool(Value)> allows) {
  if (plan.rule.getLinearSets().empty())
    return {};
  ShardingRule::Assignment &assignment = plan.assignment;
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
      Value operand = plan.op->getOperand(number);
      const Layout *given = entry.getGiven(operand);
      Axes partial = given ? subtract(given->partial, barred) : Axes();
      if (partial.empty() || given->reduction != Reduction::Sum || !operand.hasOneUse() ||
          given->dims != plan.sharding[number].dims || overlap(split, partial) || !allows(operand))
        continue;
      if (std::optional<Axes> both = unite(pending, partial)) {
        pending = *both;
        passed.push_back(operand);
      }
    }
    return std::pair(passed, pending);
  };

  SmallVector<Value> best;
  for (const ShardingRule::OperandSet &set : plan.rule.getLinearSets()) {
    if (!distributes(plan.op, set, bounds))
      continue;
    auto [passed, pending] = getPassed(set, {});
    // A sum over time takes its op into the loop, where no other operand may be known yet. The sum
    // over ranks can still wait.
    if (overlap(pending, time) && !llvm::all_of(plan.op->getOperands(), [&](Value operand) {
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
    plan.update();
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

void delayReductions(EntryPlan &entry, const Mesh &mesh) {
  Axes time = dist::getTimeAxes(mesh), batch = dist::getBatchAxes(mesh);
  if (entry.plans.empty())
    return;
  Bounds bounds;
  for (Operation &op : *entry.plans.front().op->getBlock())
    bounds.add(&op);
  std::vector<SmallVector<Value>> passed;
  for (OpPlan &plan : entry.plans)
    passed.push_back(passPartials(entry, plan, time, bounds, [](Value) { return true; }));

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
  for (auto [plan, operands] : llvm::zip_equal(llvm::reverse(entry.plans), llvm::reverse(passed))) {
    // An op that takes the terms themselves reduces nothing, and one that takes a shard of their
    // sum needs only the first half of an all-reduce.
    for (auto [operand, taken] : llvm::zip(plan.op->getOperands(), plan.sharding)) {
      const Layout *given = entry.getGiven(operand);
      if (isa<dist::ReinterpretOp>(plan.op) && !taken.partial.empty())
        delayedCosts[operand] = 0;
      else if (given && operand.hasOneUse() && overlap(given->partial, taken.getSplitAxes()))
        delayedCosts[operand] = getCost(operand) / 2;
    }
    if (operands.empty())
      continue;
    bool reducesToo = plan.sharding.back().partial != plan.assignment.pending;
    double share =
        getCost(plan.op->getResult(0)) / static_cast<double>(operands.size() + reducesToo);
    for (Value operand : operands)
      if (share < getCost(operand))
        delayedCosts[operand] = share;
  }

  for (OpPlan &plan : entry.plans)
    passPartials(entry, plan, time, bounds,
                 [&](Value operand) { return delayedCosts.contains(operand); });
}

} // namespace autopar
