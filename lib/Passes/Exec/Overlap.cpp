#include "autopar/Passes/Passes.h"

namespace autopar {

#define GEN_PASS_DEF_OVERLAPPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

/// The runtime reads these ops' operands once the entry has ended.
bool readsAtEnd(Operation &op) {
  return isa<ap::WriteOp, ap::OutputOp, ap::ThenOp, ap::CheckIndexOp>(op);
}

/// Makes each op stand where it needs its operands: views just before their users.
void sinkReaders(Block &block) {
  for (Operation *op : llvm::map_to_vector(llvm::make_filter_range(block, readsAtEnd),
                                           [](Operation &op) { return &op; }))
    op->moveBefore(&block, block.end());
  auto ops = llvm::to_vector(llvm::make_pointer_range(block));
  for (Operation *op : llvm::reverse(ops))
    if (Operation *user =
            op->hasTrait<View>() || isa<exec::JoinOp>(op) ? ap::findFirstUser(op) : nullptr)
      op->moveBefore(user);
}

/// Replaces a collective or a bucket by a start in its place and a wait before `deadline`, and
/// before the waits that stand there.
exec::StartOp makeAsynchronous(Operation *op, Operation *deadline) {
  TensorBuilder builder(op, op);
  auto start =
      exec::StartOp::create(builder, builder.getType<exec::TokenType>(), op->getOperands());
  Block::iterator place = deadline ? deadline->getIterator() : op->getBlock()->end();
  while (std::prev(place)->hasTrait<View>() || isa<exec::WaitOp>(*std::prev(place)))
    --place;
  builder.setInsertionPoint(op->getBlock(), place);
  op->replaceAllUsesWith(exec::WaitOp::create(builder, op->getResultTypes(), start));
  if (isa<dist::BucketOp>(op)) {
    start.getRegion().takeBody(op->getRegion(0));
    op->erase();
  } else {
    dist::moveCollectives(op, start);
  }
  return start;
}

void overlapCollectives(Block &block) {
  sinkReaders(block);
  Operation *end = nullptr, *nextScatter = nullptr;
  auto ops = llvm::to_vector(llvm::make_pointer_range(block));
  for (Operation *op : llvm::reverse(ops)) {
    if (auto loop = dyn_cast<dist::RepeatOp>(op))
      overlapCollectives(*loop.getBody());
    if (readsAtEnd(*op) || isa<dist::SuspendOp, ap::YieldOp>(op)) {
      end = op;
      nextScatter = nullptr;
    }
    if (!isa<dist::RedistributionOp, dist::BucketOp>(op))
      continue;
    bool scatters = isa<dist::ReduceScatterOp>(
        isa<dist::BucketOp>(op) ? &op->getRegion(0).front().front() : op);
    exec::StartOp start =
        makeAsynchronous(op, ap::findFirstUser(op, scatters && nextScatter ? nextScatter : end));
    if (scatters)
      nextScatter = start;
  }
}

struct Overlap : impl::OverlapPassBase<Overlap> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &) override {
    if (!module.getOps<ap::EntryOp>().empty())
      return emitError(module.getLoc(), "the program is not partitioned; run --ap-partition first");
    module.walk<WalkOrder::PreOrder>([](ap::EntryOp entry) {
      overlapCollectives(*entry.getBody());
      return WalkResult::skip();
    });
    return success();
  }
};

} // namespace

} // namespace autopar
