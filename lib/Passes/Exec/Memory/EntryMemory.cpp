#include "EntryMemory.h"

#include "Arena.h"
#include "autopar/Dialect/Location.h"
#include "llvm/ADT/SetVector.h"

namespace autopar {
namespace {

/// Whether the op that gives `result` can put it where `old`, which it reads, lies.
bool canOverwrite(Value old, OpResult result, const Kernels &kernels) {
  Operation *op = result.getOwner();
  if (bytesOf(old) != bytesOf(result))
    return false;
  if (isa<dist::AllReduceOp>(op))
    return true;
  auto kernel = kernels.find(op);
  if (!isa<ap::FusionOp>(op) || kernel == kernels.end())
    return false;
  auto output = static_cast<int>(op->getNumOperands() + result.getResultNumber());
  return llvm::all_of(op->getOpOperands(), [&](OpOperand &input) {
    return getStorage(input.get()) != getStorage(old) ||
           kernel->second.canOverwrite(static_cast<int>(input.getOperandNumber()), output);
  });
}

/// Assigns the computed values to state or to places within lifetimes of scratch memory.
class Placement {
public:
  struct Place {
    size_t lifetime;
    int64_t offset = 0;
  };

  Placement(ap::EntryOp entry, const Timeline &timeline, const Kernels &kernels)
      : timeline(timeline), kernels(kernels) {
    for (ap::ReadOp read : entry.getOps<ap::ReadOp>())
      reads[read.getGlobal()].push_back(read);
    for (ap::WriteOp write : entry.getOps<ap::WriteOp>())
      writtenTo.try_emplace(getViewBase(write.getValue()), write.getGlobal());
    for (dist::RepeatOp loop : entry.getOps<dist::RepeatOp>())
      for (auto [next, total] :
           llvm::zip_equal(loop.getBody()->getTerminator()->getOperands(),
                           loop.getBody()->getArguments().drop_front(loop.getInputs().size())))
        yieldedTo.try_emplace(getViewBase(next), total);
    for (Operation *op : timeline.getOps()) {
      if (isa<dist::RedistributionOp, dist::SendOp>(op))
        ++transfers[getStorage(op->getOperand(0))];
      // A value that is sent may travel long after its task, so nothing takes its memory over.
      if (isa<dist::SendOp>(op))
        replaced.insert(getViewBase(op->getOperand(0)));
    }
    for (Operation *op : timeline.getOps())
      if (isa<dist::AllReduceOp>(op) && !places.contains(op->getResult(0)) && isPacked(op))
        reserveBucket(getBucket(op));

    for (Operation *op : timeline.getOps()) {
      if (!isComputed(op))
        continue;
      for (OpResult result : op->getResults())
        place(result);
      if (isa<dist::RedistributionOp>(op))
        for (Value value : {getViewBase(op->getOperand(0)), Value(op->getResult(0))})
          keepUntil(value, timeline.getWait(op));
    }
  }

  SmallVector<Lifetime> lifetimes;
  DenseMap<Value, Place> places;
  DenseMap<Value, StringRef> inState;

private:
  static bool isComputed(Operation *op) {
    return op && !op->hasTrait<View>() &&
           !isa<ap::ReadOp, ap::ConstantOp, dist::PerRankOp, dist::RepeatOp>(op);
  }

  /// The results lie side by side, and so does each operand that is needed for nothing else.
  void reserveBucket(ArrayRef<Operation *> bucket) {
    Place slot{lifetimes.size()};
    for (Operation *op : bucket) {
      Value source = getStorage(op->getOperand(0));
      if (isComputed(source.getDefiningOp()) && transfers[source] == 1 &&
          timeline.getLastUse(source) == timeline.getTime(op))
        places.try_emplace(source, slot);
      places[op->getResult(0)] = slot;
      slot.offset += bytesOf(op->getResult(0));
    }
    lifetimes.push_back({slot.offset, timeline.getTime(bucket.front())});
  }

  /// A collective owns its buffers until just before the op at `wait`.
  void keepUntil(Value value, size_t wait) {
    for (Value owner : {value, getStorage(value)})
      busyUntil[owner] = std::max(busyUntil[owner], wait);
    if (auto place = places.find(getStorage(value)); place != places.end())
      lifetimes[place->second.lifetime].last =
          std::max(lifetimes[place->second.lifetime].last, wait - 1);
  }

  bool isReplaceable(Value old, OpResult result) const {
    size_t time = timeline.getTime(result.getOwner()), last = timeline.getLastUse(old);
    return !replaced.contains(old) && busyUntil.lookup(old) <= time &&
           (last < time || (last == time && canOverwrite(old, result, kernels)));
  }

  /// The value whose memory `result` takes over, if any.
  Value findPredecessor(OpResult result) {
    if (Value total = yieldedTo.lookup(result); total && isReplaceable(total, result))
      return total;
    for (Value old : llvm::map_range(result.getOwner()->getOperands(), getViewBase))
      if (isa<OpResult>(old) && places.contains(getStorage(old)) && isReplaceable(old, result))
        return old;
    return nullptr;
  }

  void place(OpResult result) {
    size_t time = timeline.getTime(result.getOwner());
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

  const Timeline &timeline;
  const Kernels &kernels;
  llvm::StringMap<SmallVector<Value>> reads;
  DenseMap<Value, StringRef> writtenTo;
  DenseMap<Value, Value> yieldedTo;
  DenseMap<Value, size_t> busyUntil;
  DenseSet<Value> replaced;
  /// How many collectives and sends read each value, which they may do until their waits.
  DenseMap<Value, int> transfers;
};

/// The values in scratch memory, but for copies of parameters: converted or gathered ones.
DenseSet<Value> findActivations(ap::EntryOp entry, const Timeline &timeline,
                                const Placement &placement) {
  SymbolTable symbols(entry->getParentOp());
  DenseSet<Value> weights, activations;
  for (Operation *op : timeline.getOps()) {
    ap::GlobalOp global = ap::getAccessedGlobal(symbols, op);
    bool isWeight = global
                        ? global.isWeight()
                        : op->getNumOperands() > 0 && llvm::all_of(op->getOperands(), [&](Value x) {
                            return weights.contains(getStorage(x));
                          });
    for (Value result : op->getResults()) {
      if (isWeight)
        weights.insert(result);
      else if (placement.places.contains(result))
        activations.insert(result);
    }
  }
  return activations;
}

/// What the block's forward ops leave for its backward ops.
SmallVector<Value> findSaved(Block &block, const DenseSet<Value> &scratch) {
  SetVector<Value> used;
  for (Operation &op : block)
    if (!isa<dist::RepeatOp>(op) && !op.hasTrait<View>() &&
        getPhase(op.getLoc()) == Phase::Backward)
      used.insert_range(llvm::map_range(op.getOperands(), getViewBase));
  return llvm::filter_to_vector(used, [&](Value value) {
    return scratch.contains(value) && getPhase(value.getLoc()) == Phase::Forward;
  });
}

/// Loops run one after another, so only the one that holds most counts.
int64_t countActivations(Block &block, const DenseSet<Value> &scratch, const Pipeline &pipeline) {
  int64_t inLoops = pipeline.getMostHeld([&](Block &body) { return findSaved(body, scratch); });
  for (dist::RepeatOp loop : block.getOps<dist::RepeatOp>())
    inLoops = std::max(
        inLoops,
        llvm::sum_of(llvm::map_range(findSaved(*loop.getBody(), scratch), bytesOf), int64_t{0}));
  return llvm::sum_of(llvm::map_range(findSaved(block, scratch), bytesOf), inLoops);
}

Use getUse(Value value, const DenseSet<Value> &activations) {
  Phase phase = getPhase(value.getLoc());
  if (phase == Phase::Update)
    return Use::Update;
  if (!activations.contains(value))
    return Use::WeightCopies;
  return phase == Phase::Forward ? Use::Forward : Use::Backward;
}

/// Replaces the times of a pipeline's loops by the steps of its schedule. A task is much longer
/// than an op, so each is repeated until the schedule has most of the times.
void spliceSchedule(std::vector<Usage> &usage, const Lifetime &pipeline, ArrayRef<Usage> schedule) {
  std::vector<Usage> steps;
  size_t others = usage.size() - (pipeline.last - pipeline.first);
  for (Usage step : schedule) {
    for (auto [bytes, outside] : llvm::zip_equal(step, usage[pipeline.first]))
      bytes += outside;
    steps.insert(steps.end(), llvm::divideCeil(4 * others, schedule.size()), step);
  }
  auto at = [&](size_t time) { return usage.begin() + static_cast<ptrdiff_t>(time); };
  usage.insert(usage.erase(at(pipeline.first), at(pipeline.last + 1)), steps.begin(), steps.end());
}

} // namespace

EntryMemory::EntryMemory(ap::EntryOp entry, const Timeline &timeline, const Kernels &kernels,
                         const Pipeline &pipeline, ProgramMemory &program) {
  for (Operation *op : timeline.getOps()) {
    if (auto read = dyn_cast<ap::ReadOp>(op))
      buffers[read] = program.getGlobal(read.getGlobal());
    else if (auto constant = dyn_cast<ap::ConstantOp>(op))
      buffers[constant] = program.addConstant(cast<DenseElementsAttr>(constant.getValue()));
    else if (auto table = dyn_cast<dist::PerRankOp>(op))
      buffers[table] = program.addRankTable(table.getValuesAttr());
  }

  Placement placement(entry, timeline, kernels);
  std::vector<int> frameOf = frames.plan(pipeline, timeline, placement.lifetimes, [&](Value value) {
    auto place = placement.places.find(getStorage(value));
    return place == placement.places.end() ? std::nullopt : std::optional(place->second.lifetime);
  });
  // All frames together are one lifetime among those outside the pipeline.
  Lifetime whole = frames.getWhole();
  SmallVector<Lifetime *> outside{&whole};
  for (auto [lifetime, frame] : llvm::zip_equal(placement.lifetimes, frameOf))
    if (frame == 0)
      outside.push_back(&lifetime);
  scratchEnd = packArena(outside, program.getScratchStart());
  pipelineStart = whole.offset;

  for (auto [value, global] : placement.inState)
    buffers[value] = program.getGlobal(global);
  for (auto [value, place] : placement.places) {
    proto::Buffer &buffer = buffers[value] =
        makeBuffer(program.getScratchSpace(),
                   placement.lifetimes[place.lifetime].offset + place.offset, bytesOf(value));
    buffer.set_frame(frameOf[place.lifetime]);
  }
  DenseSet<Value> activations = findActivations(entry, timeline, placement);
  activationBytes = countActivations(*entry.getBody(), activations, pipeline);

  // Memory that several values take over in turn counts as the first one's.
  for (Operation *op : llvm::reverse(timeline.getOps()))
    for (Value result : op->getResults())
      if (auto place = placement.places.find(result); place != placement.places.end())
        placement.lifetimes[place->second.lifetime].use = getUse(result, activations);
  for (dist::RepeatOp loop : entry.getOps<dist::RepeatOp>())
    for (Value total : loop.getTotals())
      if (auto place = placement.places.find(getStorage(total)); place != placement.places.end())
        placement.lifetimes[place->second.lifetime].use = Use::Backward;
  usage = findUsage(ArrayRef(outside).drop_front(), timeline.getOps().size());
  if (!timeline.getChunks().empty())
    spliceSchedule(usage, whole, frames.getUsage());
}

} // namespace autopar
