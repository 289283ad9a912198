// A collective is *exposed* if no matmul stands between it and the first op that needs its result.
// The pass works on the global program, so that all ranks keep one order of their collectives.

#include "Passes/CollectiveChunks.h"
#include "autopar/Passes/Passes.h"

namespace autopar {

#define GEN_PASS_DEF_HIDECOLLECTIVESPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

bool multiplies(Operation *op) { return ap::getFlops(op) > 0; }

/// The ops that read the value itself or a view of it, each as its ancestor in the value's block.
void findReaders(Value value, SmallVectorImpl<Operation *> &readers) {
  for (Operation *user : value.getUsers()) {
    if (user->hasTrait<View>() && user->getBlock() == value.getParentBlock())
      findReaders(user->getResult(0), readers);
    else
      readers.push_back(value.getParentBlock()->findAncestorOpInBlock(*user));
  }
}

Operation *findFirstReader(Operation *op) {
  SmallVector<Operation *> readers;
  findReaders(op->getResult(0), readers);
  auto *first = llvm::min_element(
      readers, [](Operation *one, Operation *other) { return one->isBeforeInBlock(other); });
  return first == readers.end() ? nullptr : *first;
}

class Hider {
public:
  Hider(dist::Layouts &layouts, const proto::Strategy &strategy)
      : layouts(layouts), strategy(strategy), otherAxes(dist::getBatchAxes(layouts.getMesh())) {
    llvm::append_range(otherAxes, dist::getPipelineAxes(layouts.getMesh()));
  }

  void run(Block &block) {
    SmallVector<Operation *> collectives;
    for (Operation &op : block) {
      if (isa<dist::LoopOp, dist::TaskOp>(op))
        run(op.getRegion(0).front());
      else if (isTensorParallel(&op))
        collectives.push_back(&op);
    }
    for (Operation *op : collectives)
      if (!findCover(op) && !startEarlier(op) && !delayMatmul(op))
        markChunks(cast<dist::RedistributionOp>(op));
  }

  bool hasChunks = false;

private:
  /// How many matmuls back one may be taken from. It keeps its operands in memory meanwhile.
  static constexpr int reach = 8;

  bool isTensorParallel(Operation *op) {
    return isa<dist::AllGatherOp, dist::ReduceScatterOp, dist::AllReduceOp>(op) &&
           getPhase(op) != Phase::Update && rankOf(op->getResult(0)) >= 2 &&
           !overlap(layouts.getAxes(cast<dist::RedistributionOp>(op)), otherAxes);
  }

  /// Whether a matmul runs beside the collective. That matmul then stays where it is.
  bool findCover(Operation *op) {
    Operation *reader = findFirstReader(op);
    for (Operation *next = op; next != nullptr && next != reader; next = next->getNextNode()) {
      if (multiplies(next)) {
        covering.insert(next);
        return true;
      }
    }
    return reader == nullptr;
  }

  /// Moves a collective before the last matmul, if its operand is older, as a saved activation is.
  bool startEarlier(Operation *op) {
    Operation *matmul = op;
    while (matmul != nullptr && !multiplies(matmul))
      matmul = matmul->getPrevNode();
    if (matmul == nullptr || getPhase(matmul) != getPhase(op))
      return false;
    SmallVector<Operation *> chain{op};
    for (Operation *source = op->getOperand(0).getDefiningOp();
         source->getBlock() == op->getBlock() && !source->isBeforeInBlock(matmul);
         source = source->getOperand(0).getDefiningOp()) {
      if (!source->hasTrait<View>())
        return false;
      chain.push_back(source);
    }
    for (Operation *link : llvm::reverse(chain))
      link->moveBefore(matmul);
    covering.insert(matmul);
    return true;
  }

  /// The matmul and what follows from it before `op`, if those can all run after `op`. A sum that
  /// it adds to would have to be stored twice.
  SetVector<Operation *> findDelayed(Operation *matmul, Operation *op) {
    if (std::any_of(matmul->getIterator(), op->getIterator(), llvm::IsaPred<dist::LoopOp>))
      return {};
    SetVector<Operation *> delayed = ap::findDependents(matmul, op);
    auto mustStay = [&](Operation *next) {
      return multiplies(next) || isTensorParallel(next) || isa<ap::AddOp>(next);
    };
    if (llvm::any_of(llvm::drop_begin(delayed), mustStay))
      return {};
    return delayed;
  }

  /// Moves the largest recent matmul that nothing needs yet behind the collective's start. In the
  /// backward pass that is a weight's gradient.
  bool delayMatmul(Operation *op) {
    SetVector<Operation *> best;
    int seen = 0;
    for (Operation *other = op; other != nullptr && seen < reach; other = other->getPrevNode()) {
      if (!isa<ap::DotOp>(other))
        continue;
      ++seen;
      if (covering.contains(other) || getPhase(other) != getPhase(op) ||
          (!best.empty() && ap::getFlops(other) <= ap::getFlops(best.front())))
        continue;
      if (SetVector<Operation *> delayed = findDelayed(other, op); !delayed.empty())
        best = std::move(delayed);
    }
    for (Operation *delayed : llvm::reverse(best))
      delayed->moveAfter(op);
    return !best.empty() && covering.insert(best.front()).second;
  }

  /// `fuse` cuts the collective and its matmul into chunks, which then run beside each other.
  void markChunks(dist::RedistributionOp op) {
    constexpr int64_t bytesForTwo = 8 << 20, bytesForFour = 64 << 20;
    Value operand = op->getOperand(0);
    while (operand.getDefiningOp<ap::ReshapeOp>())
      operand = operand.getDefiningOp()->getOperand(0);
    Step step = layouts.getStep(op);
    std::optional<CollectiveChunks> whole = CollectiveChunks::plan(step, 1);
    if (!whole || !isa<ap::DotOp>(step.kind == StepKind::AllGather ? findFirstReader(op)
                                                                   : operand.getDefiningOp()))
      return;
    int64_t bytes = whole->elements * getByteWidth(elementOf(operand));
    int64_t count = strategy.has_tp_overlap_chunks() ? strategy.tp_overlap_chunks()
                    : bytes >= bytesForFour          ? 4
                    : bytes >= bytesForTwo           ? 2
                                                     : 1;
    if (count > 1 && CollectiveChunks::plan(step, count)) {
      dist::setNumber(op, dist::chunksName, count);
      hasChunks = true;
    }
  }

  dist::Layouts &layouts;
  const proto::Strategy &strategy;
  Axes otherAxes;
  DenseSet<Operation *> covering;
};

struct HideCollectives : impl::HideCollectivesPassBase<HideCollectives> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &strategy) override {
    if (failed(requireResharded(module)))
      return failure();
    dist::Layouts layouts(module);
    Hider hider(layouts, strategy);
    if (Target(strategy).isGpu)
      for (ap::EntryOp entry : module.getOps<ap::EntryOp>())
        hider.run(*entry.getBody());
    if (strategy.tp_overlap_chunks() > 1 && !hider.hasChunks)
      emitWarning(module.getLoc())
          << "tp_overlap_chunks has no effect: no tensor-parallel collective on a GPU "
             "has a matmul beside it whose rows divide by "
          << strategy.tp_overlap_chunks();
    return success();
  }
};

} // namespace
} // namespace autopar
