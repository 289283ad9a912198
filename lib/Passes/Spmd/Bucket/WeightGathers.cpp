#include "WeightGathers.h"

namespace autopar {

/// Whether the value is a weight's shard, perhaps rounded.
static bool isState(Value value) {
  Operation *op = value.getDefiningOp();
  return isa<ap::ReadOp>(op) ||
         ((op->hasTrait<View>() || isa<ap::ConvertOp>(op)) && isState(op->getOperand(0)));
}

/// Makes a bucket where the last one stands. The writes of the results follow it.
static void formGroup(SmallVectorImpl<Operation *> &gathers) {
  if (gathers.size() > 1) {
    dist::BucketOp bucket = dist::formBucket(gathers);
    for (Operation *user : llvm::to_vector(bucket->getUsers()))
      if (user->getBlock() == bucket->getBlock() && user->isBeforeInBlock(bucket))
        user->moveAfter(bucket);
  }
  gathers.clear();
}

void groupWeightGathers(Block &block, dist::Layouts &layouts) {
  // NCCL divides a larger group into several kernels anyway.
  constexpr size_t mostMembers = 256;
  SmallVector<Operation *> gathers;
  auto getKey = [&](Operation *op) {
    auto gather = cast<dist::RedistributionOp>(op);
    return std::tuple(normalize(layouts.getAxes(gather)), layouts.getStep(gather).target.stages,
                      getPhase(op), getPhase(op) == Phase::Update ? "" : getBlockOrModule(op));
  };
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
    bool readsGroup = !isa<ap::WriteOp>(op) && llvm::any_of(op->getOperands(), [&](Value operand) {
      return llvm::is_contained(gathers, operand.getDefiningOp());
    });
    bool isGather =
        isa<dist::AllGatherOp>(op) && (getPhase(op) == Phase::Update || isState(op->getOperand(0)));
    if (readsGroup || op->getNumRegions() > 0 || ap::getFlops(op) > 0 ||
        gathers.size() == mostMembers ||
        (isGather && !gathers.empty() && getKey(op) != getKey(gathers.front())))
      formGroup(gathers);
    if (isGather)
      gathers.push_back(op);
    else if (isa<dist::LoopOp, dist::TaskOp>(op))
      groupWeightGathers(op->getRegion(0).front(), layouts);
  }
  formGroup(gathers);
}

} // namespace autopar
