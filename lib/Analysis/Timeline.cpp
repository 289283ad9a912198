#include "Timeline.h"

#include "autopar/Analysis/Kernel.h"

namespace autopar {

Value getStorage(Value value) {
  value = getViewBase(value);
  if (auto argument = dyn_cast<BlockArgument>(value))
    return getStorage(argument.getOwner()->getParentOp()->getOperand(argument.getArgNumber()));
  if (auto loop = value.getDefiningOp<dist::RepeatOp>())
    return getStorage(loop.getTotals()[cast<OpResult>(value).getResultNumber()]);
  return value;
}

SmallVector<Operation *> getBucket(Operation *op) {
  std::optional<int64_t> bucket = dist::getNumber(op, dist::bucketName);
  if (!bucket)
    return {op};
  auto belongs = [&](Operation *other) {
    return other && other->getName() == op->getName() &&
           dist::getNumber(other, dist::bucketName) == bucket;
  };
  Operation *first = op;
  while (belongs(first->getPrevNode()))
    first = first->getPrevNode();
  SmallVector<Operation *> members;
  for (Operation *member = first; belongs(member); member = member->getNextNode())
    members.push_back(member);
  return members;
}

bool isPacked(Operation *op) {
  std::optional<int64_t> bucket = dist::getNumber(op, dist::bucketName);
  return bucket && isa<dist::AllReduceOp>(op) &&
         llvm::any_of(std::array{op->getPrevNode(), op->getNextNode()}, [&](Operation *other) {
           return isa_and_present<dist::AllReduceOp>(other) &&
                  dist::getNumber(other, dist::bucketName) == bucket;
         });
}

void Timeline::number(Block &block) {
  for (Operation &op : block) {
    times[&op] = ops.size();
    ops.push_back(&op);
    if (auto loop = dyn_cast<dist::RepeatOp>(op)) {
      number(*loop.getBody());
      if (loop.getChunk())
        chunks.push_back(loop);
    }
  }
}

size_t Timeline::getEnd(dist::RepeatOp loop) const {
  dist::RepeatOp last = loop.getChunk() ? chunks.back() : loop;
  return getTime(last.getBody()->getTerminator());
}

Timeline::Timeline(Block &block) {
  number(block);
  for (auto [time, op] : llvm::enumerate(ops)) {
    auto loop = dyn_cast<dist::RepeatOp>(op);
    for (Value result : op->getResults())
      lastUses[result] = time;
    for (Value argument : loop ? ValueRange(loop.getBody()->getArguments()) : ValueRange())
      lastUses[argument] = time;
    if (op->hasTrait<View>())
      continue;
    bool isAtEnd =
        !loop && !isa<dist::TapOp>(op) && op->getNumResults() == 0 && op->getBlock() == &block;
    size_t first = isAtEnd ? ops.size() : time;
    size_t last = loop ? getEnd(loop) : first;
    for (Value operand : op->getOperands()) {
      Value base = getViewBase(operand);
      firstUses[base] = std::min(firstUses.lookup_or(base, first), first);
      lastUses[base] = std::max(lastUses[base], last);
      // A loop's result prolongs the memory of its total.
      if (Value storage = getStorage(base); isa<OpResult>(base))
        lastUses[storage] = std::max(lastUses[storage], last);
    }
  }
  findWaits(block, ops.size());
}

void Timeline::findWaits(Block &block, size_t end) {
  size_t nextScatter = end;
  for (Operation &op : llvm::reverse(block)) {
    if (auto loop = dyn_cast<dist::RepeatOp>(op))
      findWaits(*loop.getBody(), getTime(loop.getBody()->getTerminator()));
    if (isa<dist::SuspendOp>(op))
      end = getTime(&op);
    if (!isa<dist::RedistributionOp>(op) || waits.contains(&op))
      continue;
    SmallVector<Operation *> bucket = getBucket(&op);
    size_t wait = end;
    for (Operation *member : bucket)
      wait = std::min(wait, firstUses.lookup_or(member->getResult(0), end));
    if (isa<dist::ReduceScatterOp>(op))
      wait = std::min(wait, std::exchange(nextScatter, getTime(bucket.front())));
    for (Operation *member : bucket)
      waits[member] = wait;
  }
}

} // namespace autopar
