// Between two library calls, each kernel moves up into the first batch that stands after all that
// it needs. An optimizer's step thus becomes a batch of its scalars, and then one of its updates.

#include "autopar/Analysis/Kernel.h"
#include "autopar/Passes/Passes.h"

namespace autopar {

#define GEN_PASS_DEF_BATCHPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

using Members = SmallVector<ap::FusionOp>;

class Batcher {
public:
  /// Moving kernels up may make `budget` bytes live earlier.
  Batcher(Block &block, int64_t budget) : block(block), budget(budget) {
    for (ap::ReadOp read : block.getOps<ap::ReadOp>())
      reads[read.getGlobal()].push_back(read);
    for (ap::WriteOp write : block.getOps<ap::WriteOp>())
      writtenTo.try_emplace(getViewBase(write.getValue()), write.getGlobal());
  }

  void run() {
    delaySmallKernels();
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
      if (auto loop = dyn_cast<dist::RepeatOp>(op))
        Batcher(*loop.getBody(), budget).run();
      if (isa<LibraryOp, dist::RepeatOp, dist::SuspendOp, dist::ReceiveOp, dist::TapOp>(op))
        close();
      else if (isa<dist::RedistributionOp, dist::BucketOp, dist::SendOp>(op))
        afterCollective = batches.size();
      else if (auto fusion = dyn_cast<ap::FusionOp>(op); fusion && suitsBatch(fusion))
        add(fusion);
    }
    for (const Members &members : batches)
      if (members.size() > 1)
        form(members);
  }

private:
  /// Planning a batch's memory takes time in proportion to the square of this.
  static constexpr size_t mostMembers = 512;

  static bool suitsBatch(ap::FusionOp op) {
    return op.getRows() == 0 && llvm::all_of(op.getOps<CombiningOp>(), llvm::IsaPred<ap::ReduceOp>);
  }

  /// The backward pass converts and adds up the gradients of biases and norms between its matmuls.
  /// Those kernels meet before their first user, or at the end of the task.
  void delaySmallKernels() {
    constexpr int64_t mostBytes = 256 << 10;
    Operation *end = nullptr;
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(llvm::reverse(block)))) {
      if (isa<dist::RepeatOp, dist::SuspendOp, ap::YieldOp>(op))
        end = op;
      auto isSmall = [](Value x) { return bytesOf(x) <= mostBytes; };
      if (!isa<ap::FusionOp>(op) || getPhase(op) != Phase::Backward ||
          !llvm::all_of(op->getOperands(), isSmall) || !llvm::all_of(op->getResults(), isSmall))
        continue;
      if (Operation *first = ap::findFirstUser(op, end))
        op->moveBefore(first);
    }
  }

  void close() {
    firstOpen = batches.size();
    moved = 0;
  }

  /// Whether all that reads the value before `op` also does so before `place`.
  static bool isReadBefore(Operation *source, Operation *place, Operation *op) {
    return llvm::all_of(source->getUsers(), [&](Operation *user) {
      if (user->hasTrait<View>())
        return isReadBefore(user, place, op);
      return !user->isBeforeInBlock(op) || user->isBeforeInBlock(place);
    });
  }

  bool canJoin(ap::FusionOp op, const Members &members) {
    Operation *first = members.front();
    auto isReady = [&](Value operand) {
      return !operand.getDefiningOp() || operand.getDefiningOp()->isBeforeInBlock(first);
    };
    // State is overwritten in place only after its last reader.
    auto staysInPlace = [&](Value result) {
      return !writtenTo.contains(result) ||
             llvm::all_of(reads[writtenTo[result]],
                          [&](Operation *read) { return isReadBefore(read, first, op); });
    };
    return members.size() < mostMembers && getPhase(first) == getPhase(op) &&
           llvm::all_of(op.getInputs(), isReady) && llvm::all_of(op.getOutputs(), staysInPlace);
  }

  void add(ap::FusionOp op) {
    int64_t bytes = 0;
    for (Value result : op.getOutputs())
      bytes += writtenTo.contains(result) ? 0 : bytesOf(result);
    // Work on activations would delay a collective that it passes. The collectives of weights and
    // of the update gain from starting together.
    bool passesCollectives =
        getPhase(op) == Phase::Update || llvm::all_of(op.getInputs(), [](Value input) {
          return isa_and_present<ap::ReadOp>(getStorage(input).getDefiningOp());
        });
    if (moved + bytes > budget)
      close();
    for (Members &members : llvm::drop_begin(
             batches, passesCollectives ? firstOpen : std::max(firstOpen, afterCollective))) {
      if (!canJoin(op, members))
        continue;
      op->moveAfter(members.back());
      members.push_back(op);
      moved += bytes;
      return;
    }
    batches.push_back({op});
  }

  static void form(const Members &members) {
    SetVector<Value> inputs;
    SmallVector<Value> results;
    for (ap::FusionOp member : members) {
      inputs.insert_range(member.getInputs());
      llvm::append_range(results, member.getOutputs());
    }
    TensorBuilder builder(members.front(), members.front());
    auto batch =
        exec::BatchOp::create(builder, ValueRange(results).getTypes(), inputs.getArrayRef());
    for (auto [inner, outer] : llvm::zip_equal(results, batch.getOutputs()))
      inner.replaceAllUsesWith(outer);
    Block *body = builder.createBlock(&batch.getRegion());
    IRMapping arguments;
    for (Value input : inputs)
      arguments.map(input, body->addArgument(input.getType(), input.getLoc()));
    for (ap::FusionOp member : members) {
      member->moveBefore(body, body->end());
      for (OpOperand &operand : member->getOpOperands())
        operand.set(arguments.lookup(operand.get()));
    }
    ap::YieldOp::create(builder, results);
  }

  Block &block;
  int64_t budget, moved = 0;
  llvm::StringMap<SmallVector<Operation *>> reads;
  DenseMap<Value, StringRef> writtenTo;
  /// In the order in which they stand.
  std::vector<Members> batches;
  size_t firstOpen = 0, afterCollective = 0;
};

struct BatchPass : impl::BatchPassBase<BatchPass> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &) override {
    module.walk<WalkOrder::PreOrder>([](ap::EntryOp entry) {
      if (!dist::getTarget(entry).isGpu)
        return WalkResult::skip();
      int64_t state = 0;
      for (ap::GlobalOp global : entry->getBlock()->getOps<ap::GlobalOp>())
        state +=
            global.getType().getNumElements() * getByteWidth(global.getType().getElementType());
      Batcher(*entry.getBody(), std::max<int64_t>(state / 16, 1 << 20)).run();
      return WalkResult::skip();
    });
    return success();
  }
};

} // namespace
} // namespace autopar
