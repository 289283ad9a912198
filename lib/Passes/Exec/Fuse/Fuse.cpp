#include "Roots.h"
#include "autopar/Passes/Passes.h"

namespace autopar {

#define GEN_PASS_DEF_FUSEPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

LogicalResult verifyLocal(Block &block) {
  for (Operation &op : block) {
    auto step = dyn_cast<dist::RedistributionOp>(op);
    if (isa<CompositeOp, ap::GradientOp, ap::FusionOp, dist::ConstrainOp, dist::ReinterpretOp>(
            op) ||
        op.hasAttr(dist::shardingName) || (step && !dist::communicates(step.getStepKind())))
      return op.emitOpError("cannot be fused; --ap-fuse takes what --ap-partition gives");
    if (!step && !isa<dist::RepeatOp, dist::SendOp, ap::YieldOp>(op) &&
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

/// Whatever has come between a bucket's collectives goes before them, alike on every rank.
void closeBuckets(Block &block) {
  DenseMap<int64_t, Operation *> next;
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (std::optional<int64_t> bucket = dist::getNumber(&op, dist::bucketName))
      if (Operation *later = std::exchange(next[*bucket], &op))
        op.moveBefore(later);
}

/// What a pipeline's later chunks start from is ready before the first, since they run together.
void closePipeline(Block &block) {
  auto chunks = llvm::filter_to_vector(block.getOps<dist::RepeatOp>(),
                                       [](dist::RepeatOp loop) { return loop.getChunk(); });
  for (dist::RepeatOp loop : chunks)
    if (loop != chunks.back())
      loop->moveBefore(chunks.back());
}

void widenConvolutions(Block &block) {
  for (ap::ConvolveOp op : block.getOps<ap::ConvolveOp>()) {
    Type element = elementOf(op);
    TensorBuilder builder(op.getLoc(), op);
    if (getAccumulatorType(element) == element)
      continue;
    // Not folded, since an operand that was narrowed must stay rounded.
    for (OpOperand &operand : op->getOpOperands())
      operand.set(ap::ConvertOp::create(
          builder, getTensorType(operand.get()).clone(builder.getF32Type()), operand.get()));
    builder.setInsertionPointAfter(op);
    auto narrowed = ap::ConvertOp::create(builder, op.getType(), op.getResult());
    op.getResult().replaceAllUsesExcept(narrowed, narrowed);
    op.getResult().setType(op.getType().clone(builder.getF32Type()));
  }
}

LogicalResult fuse(Block &block, const FusePassOptions &options) {
  if (failed(verifyLocal(block)))
    return failure();
  for (dist::RepeatOp loop : block.getOps<dist::RepeatOp>())
    if (failed(fuse(*loop.getBody(), options)))
      return failure();
  if (!block.empty()) {
    hoistSources(block);
    if (options.foldsBiases)
      foldBiases(block);
    if (options.widensConvolutions)
      widenConvolutions(block);
    formFusions(block, chooseRoots(block, demandOperands(block)));
    closeBuckets(block);
    closePipeline(block);
  }
  return success();
}

struct Fuse : impl::FusePassBase<Fuse> {
  using FusePassBase::FusePassBase;

  void runOnOperation() override {
    WalkResult result = getOperation().walk<WalkOrder::PreOrder>([&](ap::EntryOp entry) {
      return failed(fuse(*entry.getBody(), {foldsBiases, widensConvolutions}))
                 ? WalkResult::interrupt()
                 : WalkResult::skip();
    });
    if (result.wasInterrupted())
      signalPassFailure();
  }
};

} // namespace
} // namespace autopar
