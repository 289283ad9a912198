#include "Placement.h"

namespace autopar {

/// The op from which on the result's memory is written.
static Operation *getWriter(OpResult result) {
  auto wait = dyn_cast<exec::WaitOp>(result.getOwner());
  return wait ? wait.getStart() : result.getOwner();
}

/// What a library call adds to, if it is another op's result.
static Value findEarlierSum(Value sum) {
  auto call = sum.getDefiningOp<LibraryOp>();
  OpOperand *total = call ? call.getTotal(cast<OpResult>(sum)) : nullptr;
  return total && isa<OpResult>(total->get()) ? getViewBase(total->get()) : nullptr;
}

Placement::Placement(ap::EntryOp entry, const Timeline &timeline, KernelCache &kernels)
    : timeline(timeline), kernels(kernels), isForGpu(dist::getTarget(entry).isGpu) {
  for (ap::ReadOp read : entry.getOps<ap::ReadOp>())
    reads[read.getGlobal()].push_back(read);
  for (ap::WriteOp write : entry.getOps<ap::WriteOp>())
    writtenTo.try_emplace(getViewBase(write.getValue()), write.getGlobal());
  for (dist::RepeatOp loop : entry.getOps<dist::RepeatOp>())
    for (auto [next, total] :
         llvm::zip_equal(loop.getBody()->getTerminator()->getOperands(),
                         loop.getBody()->getArguments().drop_front(loop.getInputs().size())))
      for (Value sum = getViewBase(next); sum; sum = findEarlierSum(sum))
        yieldedTo.try_emplace(sum, total);
  for (Operation *op : timeline.getOps()) {
    if (isa<exec::StartOp, dist::SendOp>(op))
      for (Value operand : op->getOperands())
        ++transfers[getStorage(operand)];
    // A value that is sent may travel long after its task, so nothing takes its memory over.
    if (isa<dist::SendOp>(op))
      replaced.insert(getViewBase(op->getOperand(0)));
  }
  for (Operation *op : timeline.getOps())
    if (auto join = dyn_cast<exec::JoinOp>(op))
      reserveJoin(join);
  for (Operation *op : timeline.getOps())
    if (auto start = dyn_cast<exec::StartOp>(op); start && start.isPacked())
      reserveBucket(start);

  for (Operation *op : timeline.getOps()) {
    if (auto start = dyn_cast<exec::StartOp>(op)) {
      exec::WaitOp wait = start.getWait();
      for (auto [input, result] : llvm::zip_equal(start.getInputs(), wait->getResults())) {
        place(result);
        for (Value value : {getViewBase(input), Value(result)})
          keepUntil(value, timeline.getTime(wait));
      }
    } else if (exec::needsBuffers(op) && !isa<exec::WaitOp>(op)) {
      for (OpResult result : op->getResults())
        place(result);
    }
  }
}

/// The pieces are computed where they lie in the result, and nothing overwrites it while they are
/// read.
void Placement::reserveJoin(exec::JoinOp join) {
  Place slot{lifetimes.size()};
  places[join] = slot;
  for (Value piece : join.getPieces()) {
    if (exec::needsBuffers(piece.getDefiningOp()) && places.try_emplace(piece, slot).second) {
      replaced.insert(piece);
      busyUntil[join] = std::max(busyUntil[join], timeline.getLastUse(piece) + 1);
    }
    slot.offset += bytesOf(piece);
  }
  lifetimes.push_back({slot.offset, timeline.getTime(join)});
}

/// The results lie side by side, and so does each operand that is needed for nothing else.
void Placement::reserveBucket(exec::StartOp start) {
  Place slot{lifetimes.size()};
  for (auto [input, result] : llvm::zip_equal(start.getInputs(), start.getWait().getResults())) {
    Value source = getStorage(input);
    if (exec::needsBuffers(source.getDefiningOp()) && transfers[source] == 1 &&
        timeline.getLastUse(source) == timeline.getTime(start))
      places.try_emplace(source, slot);
    places[result] = slot;
    slot.offset += bytesOf(result);
  }
  lifetimes.push_back({slot.offset, timeline.getTime(start)});
}

/// A collective owns its buffers until its wait.
void Placement::keepUntil(Value value, size_t wait) {
  for (Value owner : {value, getStorage(value)})
    busyUntil[owner] = std::max(busyUntil[owner], wait);
  if (auto place = places.find(getStorage(value)); place != places.end())
    lifetimes[place->second.lifetime].last = std::max(lifetimes[place->second.lifetime].last, wait);
}

/// Whether the op that gives `result` can put it where `old`, which it reads, lies.
bool Placement::canOverwrite(Value old, OpResult result) {
  Operation *op = getWriter(result);
  if (bytesOf(old) != bytesOf(result))
    return false;
  if (auto start = dyn_cast<exec::StartOp>(op))
    return start.getInputs().size() == 1 && isa<dist::AllReduceOp>(start.getBody()->front());
  if (auto library = dyn_cast<LibraryOp>(op))
    return llvm::all_of(op->getOpOperands(), [&](OpOperand &input) {
      return getStorage(input.get()) != getStorage(old) || &input == library.getTotal(result);
    });
  auto batch = dyn_cast<exec::BatchOp>(op);
  OpResult own = batch ? batch.getInner(result) : result;
  auto fusion = dyn_cast<ap::FusionOp>(own.getOwner());
  if (!fusion)
    return false;
  auto allows = [&](OpOperand &input) {
    return input.getOwner() == fusion &&
           kernels.get(fusion).canOverwrite(
               static_cast<int>(input.getOperandNumber()),
               static_cast<int>(fusion.getNumOperands() + own.getResultNumber()), isForGpu);
  };
  Value storage = getStorage(old);
  return llvm::all_of(op->getOpOperands(), [&](OpOperand &input) {
    return getStorage(input.get()) != storage ||
           (batch ? llvm::all_of(batch.getBody()->getArgument(input.getOperandNumber()).getUses(),
                                 allows)
                  : allows(input));
  });
}

bool Placement::isReplaceable(Value old, OpResult result) {
  size_t time = timeline.getTime(getWriter(result)), last = timeline.getLastUse(old);
  return !replaced.contains(old) && busyUntil.lookup(old) <= time &&
         (last < time || (last == time && canOverwrite(old, result)));
}

/// The value whose memory `result` takes over, if any.
Value Placement::findPredecessor(OpResult result) {
  if (Value total = yieldedTo.lookup(result); total && isReplaceable(total, result))
    return total;
  SmallVector<Value> operands;
  if (auto batch = dyn_cast<exec::BatchOp>(result.getOwner()))
    for (Value inner : batch.getInner(result).getOwner()->getOperands())
      operands.push_back(batch.getOuter(inner));
  else
    llvm::append_range(operands, getWriter(result)->getOperands());
  for (Value old : llvm::map_range(operands, getViewBase))
    if (isa<OpResult>(old) && places.contains(getStorage(old)) && isReplaceable(old, result))
      return old;
  return nullptr;
}

void Placement::place(OpResult result) {
  size_t time = timeline.getTime(getWriter(result));
  if (!places.contains(result)) {
    auto global = writtenTo.find(result);
    if (global != writtenTo.end() && llvm::all_of(reads[global->second], [&](Value old) {
          return isReplaceable(old, result);
        })) {
      inState[result] = global->second;
      return;
    }
    Place place{lifetimes.size()};
    if (Value old = findPredecessor(result)) {
      place = places.at(getStorage(old));
      replaced.insert(old);
    } else {
      lifetimes.push_back({bytesOf(result), time});
    }
    places[result] = place;
  }
  Lifetime &lifetime = lifetimes[places[result].lifetime];
  lifetime.first = std::min(lifetime.first, time);
  lifetime.last = std::max(lifetime.last, timeline.getLastUse(result));
}

} // namespace autopar
