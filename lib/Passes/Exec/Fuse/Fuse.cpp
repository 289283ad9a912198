#include "Analysis/PipelineSteps.h"
#include "Roots.h"
#include "autopar/Passes/Passes.h"

namespace autopar {

#define GEN_PASS_DEF_FUSEPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

LogicalResult verifyLocal(Block &block) {
  for (Operation &op : block) {
    auto step = dyn_cast<dist::RedistributionOp>(op);
    if (isa<CompositeOp, ap::GradientOp, ap::FusionOp, dist::ConstrainOp, dist::ReinterpretOp,
            dist::LoopOp, exec::StartOp>(op) ||
        op.hasAttr(dist::shardingName) || (step && !dist::communicates(step.getStepKind())))
      return op.emitOpError("cannot be fused; --ap-fuse takes what --ap-partition gives");
    if (!step && !isa<dist::BucketOp, dist::RepeatOp, dist::SendOp, ap::YieldOp>(op) &&
        llvm::any_of(op.getOperands(), [](Value x) { return sizeOf(x) == 0; }))
      return op.emitOpError("computes on a tensor with no elements");
  }
  return success();
}

/// A kernel can then use a tensor that is in memory from the start, wherever it stands.
void hoistSources(Block &block) {
  Operation *first = &block.front();
  for (Operation &op : llvm::make_early_inc_range(llvm::drop_begin(block)))
    if (op.getNumOperands() == 0 && op.getNumResults() > 0 && !isFusible(&op) &&
        !isa<dist::ReceiveOp, dist::RepeatOp>(op))
      op.moveBefore(first);
}

/// What a pipeline's later chunks start from is ready before the first, since they run together.
void closePipeline(Block &block) {
  for (ArrayRef<dist::RepeatOp> chunks : findPipelines(block))
    for (dist::RepeatOp loop : chunks.drop_back())
      loop->moveBefore(chunks.back());
}

LogicalResult fuse(Block &block, const Target &target) {
  if (failed(verifyLocal(block)))
    return failure();
  for (dist::RepeatOp loop : block.getOps<dist::RepeatOp>())
    if (failed(fuse(*loop.getBody(), target)))
      return failure();
  if (!block.empty()) {
    groupRepeatedKeys(block);
    fitLibraryOps(block, target);
    hoistSources(block);
    formFusions(block, chooseRoots(block, demandOperands(block), target.isGpu), target.isGpu);
    closePipeline(block);
  }
  return success();
}

struct Fuse : impl::FusePassBase<Fuse> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &) override {
    WalkResult result = module.walk<WalkOrder::PreOrder>([&](ap::EntryOp entry) {
      return failed(fuse(*entry.getBody(), dist::getTarget(entry))) ? WalkResult::interrupt()
                                                                    : WalkResult::skip();
    });
    return failure(result.wasInterrupted());
  }
};

} // namespace
} // namespace autopar
