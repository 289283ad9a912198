#include "Chain.h"

namespace autopar {

/// A maximum or minimum of floats stays alone, since on GPUs it becomes collectives of two types.
static bool reducesOverRanks(Operation *op, dist::Layouts &layouts) {
  return isa<dist::AllReduceOp, dist::ReduceScatterOp>(op) && !layouts.isAccumulation(op) &&
         (layouts.getGiven(op->getOperand(0))->reduction == Reduction::Sum ||
          !elementOf(op->getOperand(0)).isFloat());
}

bool reducesGradient(Operation *op, dist::Layouts &layouts) {
  return reducesOverRanks(op, layouts) && getPhase(op) == Phase::Backward &&
         overlap(layouts.getAxes(cast<dist::RedistributionOp>(op)),
                 dist::getBatchAxes(layouts.getMesh()));
}

/// Whether it reduces in the update or just before, as for a norm under sequence parallelism.
static bool reducesForUpdate(Operation *op, dist::Layouts &layouts) {
  auto updates = [](Operation *other) { return getPhase(other) == Phase::Update; };
  return reducesOverRanks(op, layouts) && (updates(op) || (getPhase(op) == Phase::Backward &&
                                                           llvm::all_of(op->getUsers(), updates)));
}

std::vector<Chain> findChains(Block &block, dist::Layouts &layouts) {
  std::vector<Chain> chains;
  DenseSet<Operation *> taken;
  for (Operation *head : dist::getLeafOps(block)) {
    if (isa<dist::BucketOp>(head->getParentOp()))
      continue;
    bool isGradient = reducesGradient(head, layouts);
    if (taken.contains(head) || !(isGradient || reducesForUpdate(head, layouts)))
      continue;
    Value input = head->getOperand(0);
    Chain &chain = chains.emplace_back();
    chain.isGradient = isGradient;
    chain.bytes = bytesOf(input) / getGroupSize(layouts.getGiven(input)->getSplitAxes());
    llvm::raw_string_ostream key(chain.key);
    key << head->getBlock() << ' ' << elementOf(input) << ' '
        << static_cast<int>(layouts.getGiven(input)->reduction);
    const std::vector<int> &stages = layouts.getGiven(head->getResult(0))->stages;
    for (int stage : stages)
      key << ' ' << stage;

    for (Operation *op = head;; op = *op->user_begin()) {
      chain.ops.push_back(op);
      taken.insert(op);
      key << ' ' << op->getName();
      if (auto step = dyn_cast<dist::RedistributionOp>(op))
        for (const Axis &axis : normalize(layouts.getAxes(step)))
          key << ' ' << layouts.getMesh().str(axis);
      if (!op->hasOneUse() ||
          !isa<dist::RedistributionOp, dist::ReinterpretOp, ap::ConvertOp>(*op->user_begin()) ||
          layouts.getGiven(op->user_begin()->getResult(0))->stages != stages ||
          op->user_begin()->getBlock() != head->getBlock())
        break;
    }
    // A full gradient that waits to be sharded is what ZeRO saves, so few may wait.
    if (layouts.getGiven(chain.ops.back()->getResult(0))->dims != layouts.getGiven(input)->dims)
      key << ' ' << getBlockOrModule(head);
  }
  return chains;
}

} // namespace autopar
