#include "Passes/LossBlocks.h"
#include "autopar/Passes/Passes.h"

namespace autopar {

#define GEN_PASS_DEF_INTERLEAVELOSSPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

class LossInterleaving {
public:
  explicit LossInterleaving(Block &body) {
    for (Operation &op : body) {
      std::optional<int64_t> number = dist::getNumber(&op, lossBlockName);
      op.removeAttr(lossBlockName);
      bool isForward = getPhase(&op) == Phase::Forward;
      if (!isForward) {
        backward.push_back(&op);
      } else if (number) {
        numbers[&op] = *number;
        blocks[*number].push_back(&op);
      }
      for (Value operand : op.getOperands()) {
        Operation *producer = operand.getDefiningOp();
        if (isForward && !number && (numbers.contains(producer) || rest.contains(producer)))
          rest.insert(&op);
        if ((!isForward || number) && rest.contains(producer))
          needsLoss = true;
      }
    }
  }

  void run() {
    Operation *last = nullptr;
    for (Operation *op : backward)
      for (OpOperand &operand : op->getOpOperands()) {
        auto number = numbers.find(operand.get().getDefiningOp());
        if (number == numbers.end())
          continue;
        for (Operation *member : std::exchange(blocks[number->second], {}))
          last = needsLoss ? repeat(member, op) : move(member, op);
        operand.set(copies.lookupOrDefault(operand.get()));
        markMatmuls(op, number->second);
      }
    if (last && !needsLoss)
      for (Operation *op : llvm::reverse(rest))
        op->moveAfter(last);
  }

private:
  static Operation *move(Operation *op, Operation *user) {
    op->moveBefore(user);
    setSite(op, inPhase(op, Phase::Backward));
    return op;
  }

  Operation *repeat(Operation *op, Operation *user) {
    TensorBuilder builder(inPhase(op, Phase::Backward), user);
    Operation *copy = builder.clone(*op, copies);
    setSite(copy, builder.getSite());
    if (isa<ap::DotOp>(op)) {
      builder.setInsertionPoint(copy);
      copy->setOperand(0, ap::AfterOp::create(builder, copy->getOperand(0)));
    }
    return copy;
  }

  /// A schedule that puts off the weights' gradients would otherwise keep every block's logits.
  static void markMatmuls(Operation *op, int64_t number) {
    if (isa<ap::DotOp>(op))
      dist::setNumber(op, lossBlockName, number);
    else if (isa<dist::ConstrainOp>(op))
      for (Operation *user : op->getUsers())
        markMatmuls(user, number);
  }

  SmallVector<Operation *> backward;
  /// The forward ops of each block that is not placed yet, and the block of each such op.
  DenseMap<int64_t, SmallVector<Operation *>> blocks;
  DenseMap<Operation *, int64_t> numbers;
  /// The forward ops that follow from the blocks.
  SetVector<Operation *> rest;
  /// Whether a gradient depends on those, so that all blocks must run before any of theirs can.
  bool needsLoss = false;
  IRMapping copies;
};

struct InterleaveLoss : impl::InterleaveLossPassBase<InterleaveLoss> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &) override {
    if (failed(requirePrimitives(module)))
      return failure();
    if (ap::EntryOp train = ap::findEntry(module, ap::trainEntry))
      LossInterleaving(*train.getBody()).run();
    return success();
  }
};

} // namespace

} // namespace autopar
