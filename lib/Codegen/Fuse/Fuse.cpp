#include "Roots.h"
#include "autopar/Codegen/Passes.h"

namespace autopar {

#define GEN_PASS_DEF_FUSEPASS
#include "autopar/Codegen/Passes.h.inc"

namespace {

LogicalResult verifyLocal(Block &block) {
  for (Operation &op : block) {
    auto step = dyn_cast<dist::RedistributionOp>(op);
    if (isa<CompositeOp, ap::GradientOp, ap::FusionOp, dist::ConstrainOp>(op) ||
        op.hasAttr(dist::shardingName) || (step && !dist::communicates(step.getStepKind())))
      return op.emitOpError("cannot be fused; --ap-fuse takes what --ap-partition gives");
    if (!step && llvm::any_of(op.getOperands(), [](Value x) { return sizeOf(x) == 0; }))
      return op.emitOpError("computes on a tensor with no elements");
  }
  return success();
}

/// A kernel can then use a tensor that is in memory from the start, wherever it stands.
void hoistSources(Block &block) {
  Operation *first = &block.front();
  for (Operation &op : llvm::make_early_inc_range(llvm::drop_begin(block)))
    if (op.getNumOperands() == 0 && !isFusible(&op))
      op.moveBefore(first);
}

struct Fuse : impl::FusePassBase<Fuse> {
  void runOnOperation() override {
    getOperation().walk<WalkOrder::PreOrder>([&](ap::EntryOp entry) {
      Block &block = *entry.getBody();
      if (failed(verifyLocal(block))) {
        signalPassFailure();
        return WalkResult::interrupt();
      }
      if (!block.empty()) {
        hoistSources(block);
        formFusions(block, chooseRoots(block, demandOperands(block)));
      }
      return WalkResult::skip();
    });
  }
};

} // namespace
} // namespace autopar
