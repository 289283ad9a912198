// Loops, tasks and buckets: the ops that only group others.

#include "autopar/Dialect/Dist.h"

namespace autopar::dist {

static bool isGroup(Operation *op) { return isa_and_present<LoopOp, TaskOp, BucketOp>(op); }

Value getSource(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    auto bucket = dyn_cast<BucketOp>(argument.getOwner()->getParentOp());
    return bucket ? getSource(bucket.getInputs()[argument.getArgNumber()]) : value;
  }
  auto result = cast<OpResult>(value);
  if (!isGroup(result.getOwner()))
    return value;
  Operation &yield = result.getOwner()->getRegion(0).front().back();
  return getSource(yield.getOperand(result.getResultNumber()));
}

SmallVector<Operation *> getLeafOps(Block &block) {
  SmallVector<Operation *> ops;
  for (Operation &op : block)
    if (isGroup(&op))
      llvm::append_range(ops, getLeafOps(op.getRegion(0).front()));
    else if (!isa<ap::YieldOp>(op))
      ops.push_back(&op);
  return ops;
}

template <typename Op, typename... Attributes>
static Op group(Operation *first, Operation *last, Attributes... attributes) {
  Block *outer = first->getBlock(), *body = new Block;
  auto builder = TensorBuilder::after(last);
  builder.setSite(first);
  body->getOperations().splice(body->end(), outer->getOperations(), first->getIterator(),
                               std::next(last->getIterator()));
  auto isOutside = [&](OpOperand &use) { return !body->findAncestorOpInBlock(*use.getOwner()); };
  SmallVector<Value> used;
  for (Operation &op : *body)
    for (Value result : op.getResults())
      if (llvm::any_of(result.getUses(), isOutside))
        used.push_back(result);

  auto holder = Op::create(builder, TypeRange(ValueRange(used)), attributes...);
  holder->getRegion(0).push_back(body);
  for (auto [inner, result] : llvm::zip_equal(used, holder->getResults()))
    inner.replaceUsesWithIf(result, isOutside);
  builder.setInsertionPointToEnd(body);
  ap::YieldOp::create(builder, used);
  return holder;
}

LoopOp formLoop(Operation *first, Operation *last) { return group<LoopOp>(first, last); }

TaskOp formTask(Operation *first, Operation *last, const Task &task) {
  return group<TaskOp>(first, last, static_cast<TaskKeyword>(task.kind),
                       static_cast<uint32_t>(task.chunk));
}

void ungroup(Operation *op) {
  Block &body = op->getRegion(0).front();
  op->replaceAllUsesWith(body.back().getOperands());
  body.back().erase();
  op->getBlock()->getOperations().splice(op->getIterator(), body.getOperations());
  op->erase();
}

void moveCollectives(ArrayRef<Operation *> collectives, Operation *holder) {
  Block &body = holder->getRegion(0).emplaceBlock();
  SmallVector<Value> results;
  for (Operation *op : collectives) {
    op->moveBefore(&body, body.end());
    op->setOperand(0, body.addArgument(op->getOperand(0).getType(), op->getLoc()));
    results.push_back(op->getResult(0));
  }
  auto builder = TensorBuilder::atBlockEnd(holder, &body);
  ap::YieldOp::create(builder, results);
}

BucketOp formBucket(ArrayRef<Operation *> collectives) {
  TensorBuilder builder(collectives.back(), collectives.back());
  auto bucket = BucketOp::create(
      builder,
      llvm::map_to_vector(collectives, [](Operation *op) { return op->getResult(0).getType(); }),
      llvm::map_to_vector(collectives, [](Operation *op) { return op->getOperand(0); }));
  for (auto [op, result] : llvm::zip_equal(collectives, bucket.getResults()))
    op->getResult(0).replaceAllUsesWith(result);
  moveCollectives(collectives, bucket);
  return bucket;
}

std::optional<Task> getTask(Operation *op) {
  auto task = op->getParentOfType<TaskOp>();
  return task ? std::optional(task.getTask()) : std::nullopt;
}

SmallVector<ExchangeOp> getLinks(ap::EntryOp entry) {
  SmallVector<ExchangeOp> links;
  for (LoopOp loop : entry.getOps<LoopOp>())
    for (TaskOp task : loop.getOps<TaskOp>())
      for (ExchangeOp op : task.getOps<ExchangeOp>())
        if (std::optional<Task> from = getTask(getProducer(op.getInput()));
            from && from->chunk != task.getTask().chunk)
          links.push_back(op);
  return links;
}

static LogicalResult verifyYield(Operation *op) {
  Block &body = op->getRegion(0).front();
  if (body.empty() || !isa<ap::YieldOp>(body.back()) ||
      body.back().getOperandTypes() != op->getResultTypes() ||
      body.getArgumentTypes() != op->getOperandTypes())
    return op->emitOpError("needs a region that takes its operands and yields its results");
  return success();
}

LogicalResult verifyCollectives(Operation *holder) {
  Block &body = holder->getRegion(0).front();
  auto isMember = [&](auto numbered) {
    auto [number, op] = numbered;
    auto step = dyn_cast<RedistributionOp>(op);
    return step && communicates(step.getStepKind()) && op.getName() == body.front().getName() &&
           op.getOperand(0) == body.getArgument(number) &&
           op.getResult(0) == body.back().getOperand(number);
  };
  size_t count = holder->getNumOperands();
  if (count == 0 || body.getOperations().size() != count + 1 || !isa<ap::YieldOp>(body.back()) ||
      body.back().getNumOperands() != count ||
      body.getArgumentTypes() != holder->getOperandTypes() ||
      !llvm::all_of(llvm::enumerate(body.without_terminator()), isMember))
    return holder->emitOpError("needs one collective for each operand, all of one kind, and must "
                               "yield their results in order");
  return success();
}

LogicalResult BucketOp::verifyRegions() {
  return failure(failed(verifyCollectives(*this)) || failed(verifyYield(*this)));
}

LogicalResult TaskOp::verifyRegions() { return verifyYield(*this); }

LogicalResult LoopOp::verifyRegions() {
  if (failed(verifyYield(*this)))
    return failure();
  if (!getOps<TaskOp>().empty() &&
      !llvm::all_of(getBody()->without_terminator(), llvm::IsaPred<TaskOp>))
    return emitOpError("has tasks, so all its ops must be in one");
  return success();
}

} // namespace autopar::dist
