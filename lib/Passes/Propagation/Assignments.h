#ifndef AUTOPAR_LIB_PASSES_PROPAGATION_ASSIGNMENTS_H
#define AUTOPAR_LIB_PASSES_PROPAGATION_ASSIGNMENTS_H

#include "autopar/Dialect/Dist.h"

#include <deque>

namespace autopar {

/// How one op runs.
struct OpPlan {
  Operation *op;
  ShardingRule rule;
  ShardingRule::Assignment assignment;
  /// What the assignment gives.
  Sharding sharding;
  /// Its splits are given, and stay.
  bool isFixed = false;

  void update();
};

/// How the ops of an entry run, in their order. Iotas and uniform constants have no plan, since
/// each use gets its own.
class EntryPlan {
public:
  OpPlan &add(OpPlan plan) {
    OpPlan &added = plans.emplace_back(std::move(plan));
    byOp[added.op] = &added;
    return added;
  }
  OpPlan *find(Operation *op) const { return byOp.lookup(op); }
  /// Null for a value without a plan.
  const Layout *getGiven(Value value) const {
    OpPlan *plan = find(value.getDefiningOp());
    if (!plan)
      return nullptr;
    return &plan->sharding[plan->op->getNumOperands() + cast<OpResult>(value).getResultNumber()];
  }

  std::deque<OpPlan> plans;

private:
  DenseMap<Operation *, OpPlan *> byOp;
};

/// The plan in which each op starts from the splits that `getStart` gives it, if any. With `fixes`
/// it keeps them.
EntryPlan makePlan(ap::EntryOp entry, function_ref<std::optional<Sharding>(Operation *)> getStart,
                   bool fixes);

/// Spreads splits through the ops that are not fixed. `isPinned` tells the reads whose layout wins
/// a conflict, and `barredAxes` what an op may not adopt.
void spreadSplits(EntryPlan &entry, const Mesh &mesh, function_ref<bool(Operation *)> isPinned,
                  function_ref<Axes(Operation *)> barredAxes);

/// Lets an op take over what it can of these splits for one operand. Returns whether it did.
bool offerSplits(OpPlan &plan, unsigned operand, const Layout &offer);

/// Lets partial sums pass through linear ops wherever that lessens communication.
void delayReductions(EntryPlan &entry, const Mesh &mesh);

/// Delays the reductions of a plan whose splits are final, and gives the ops their layouts.
void applyPlan(EntryPlan &plan, dist::Layouts &layouts);

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_PROPAGATION_ASSIGNMENTS_H
