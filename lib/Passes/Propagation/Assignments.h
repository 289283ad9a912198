#ifndef AUTOPAR_LIB_PASSES_PROPAGATION_ASSIGNMENTS_H
#define AUTOPAR_LIB_PASSES_PROPAGATION_ASSIGNMENTS_H

#include "autopar/Dialect/Dist.h"

#include <deque>

namespace autopar {

/// How one op is sharded.
struct OpSharding {
  Operation *op;
  ShardingRule rule;
  ShardingRule::Assignment assignment;
  /// The layouts that the assignment gives.
  Sharding sharding;
  /// Its splits are given, and stay.
  bool isFixed = false;

  void update();
};

/// How the ops of an entry are sharded, in their order. Iotas and uniform constants are left out,
/// since each use gets its own.
class EntrySharding {
public:
  OpSharding &add(OpSharding sharded) {
    OpSharding &added = ops.emplace_back(std::move(sharded));
    byOp[added.op] = &added;
    return added;
  }
  OpSharding *find(Operation *op) const { return byOp.lookup(op); }
  /// The layout of a value, or null if its op is left out.
  const Layout *getGiven(Value value) const {
    OpSharding *sharded = find(value.getDefiningOp());
    if (!sharded)
      return nullptr;
    return &sharded
                ->sharding[sharded->op->getNumOperands() + cast<OpResult>(value).getResultNumber()];
  }

  std::deque<OpSharding> ops;

private:
  DenseMap<Operation *, OpSharding *> byOp;
};

/// Each op starts from the splits that `getStart` gives it, if any. With `fixes` it keeps them.
EntrySharding startSharding(ap::EntryOp entry,
                            function_ref<std::optional<Sharding>(Operation *)> getStart,
                            bool fixes);

/// Spreads splits through the ops that are not fixed. `isPinned` tells the reads whose layout wins
/// a conflict, and `barredAxes` what an op may not adopt.
void spreadSplits(EntrySharding &entry, const Mesh &mesh, function_ref<bool(Operation *)> isPinned,
                  function_ref<Axes(Operation *)> barredAxes);

/// Lets an op take over what it can of these splits for one operand. Returns whether it did.
bool offerSplits(OpSharding &sharded, unsigned operand, const Layout &offer);

/// Lets partial sums pass through linear ops wherever that lessens communication.
void delayReductions(EntrySharding &entry, const Mesh &mesh);

/// Delays the reductions once the splits are final, and gives the ops their layouts.
void applySharding(EntrySharding &shardings, dist::Layouts &layouts);

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_PROPAGATION_ASSIGNMENTS_H
