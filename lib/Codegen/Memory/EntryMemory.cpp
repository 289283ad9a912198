#include "EntryMemory.h"

#include "Arena.h"
#include "autopar/Dialect/Location.h"

namespace autopar {
namespace {

/// When each tensor in memory is last read. Writes, outputs and checks read at the very end.
class Liveness {
public:
  explicit Liveness(Block &block) {
    size_t end = block.getOperations().size();
    for (auto [time, op] : llvm::enumerate(block)) {
      for (Value result : op.getResults())
        lastUses[result] = time;
      if (op.hasTrait<View>())
        continue;
      for (Value operand : op.getOperands()) {
        Value base = getViewBase(operand);
        lastUses[base] = std::max(lastUses[base], op.getNumResults() == 0 ? end : time);
        if (getPhase(op.getLoc()) == Phase::Backward)
          savedForBackward.insert(base);
      }
    }
  }

  size_t getLastUse(Value value) const { return lastUses.at(value); }
  bool isSaved(Value value) const {
    return getPhase(value.getLoc()) == Phase::Forward && savedForBackward.contains(value);
  }

private:
  DenseMap<Value, size_t> lastUses;
  DenseSet<Value> savedForBackward;
};

/// Whether the op that gives `result` can put it where its operand `old` lies.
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
    return input.get() != old ||
           kernel->second.canOverwrite(static_cast<int>(input.getOperandNumber()), output);
  });
}

} // namespace

EntryMemory::EntryMemory(ap::EntryOp entry, const Kernels &kernels, ProgramMemory &program) {
  Block &block = *entry.getBody();
  Liveness liveness(block);
  llvm::StringMap<SmallVector<Value>> reads;
  for (ap::ReadOp read : entry.getOps<ap::ReadOp>())
    reads[read.getGlobal()].push_back(read);
  DenseMap<Value, StringRef> destinations;
  for (ap::WriteOp write : entry.getOps<ap::WriteOp>())
    destinations.try_emplace(getViewBase(write.getValue()), write.getGlobal());

  SmallVector<Lifetime> lifetimes;
  DenseMap<Value, size_t> lifetimeOf;
  // The value that each lifetime's memory holds by now.
  SmallVector<Value> tenants;
  auto place = [&](OpResult result, size_t time) {
    auto isReplaceable = [&](Value old) {
      size_t last = liveness.getLastUse(old);
      return last < time || (last == time && canOverwrite(old, result, kernels));
    };
    if (auto global = destinations.find(result);
        global != destinations.end() && llvm::all_of(reads[global->second], isReplaceable)) {
      buffers[result] = program.getGlobal(global->second);
      return;
    }
    size_t number = lifetimes.size();
    for (Value old : llvm::map_range(result.getOwner()->getOperands(), getViewBase))
      if (lifetimeOf.contains(old) && tenants[lifetimeOf[old]] == old && isReplaceable(old))
        number = lifetimeOf[old];
    if (number == lifetimes.size()) {
      lifetimes.push_back({bytesOf(result), time});
      tenants.emplace_back();
    }
    lifetimeOf[result] = number;
    tenants[number] = result;
    lifetimes[number].last = liveness.getLastUse(result);
    activationBytes += liveness.isSaved(result) ? bytesOf(result) : 0;
  };

  for (auto [time, op] : llvm::enumerate(block)) {
    if (auto read = dyn_cast<ap::ReadOp>(op))
      buffers[read] = program.getGlobal(read.getGlobal());
    else if (auto constant = dyn_cast<ap::ConstantOp>(op))
      buffers[constant] = program.addConstant(cast<DenseElementsAttr>(constant.getValue()));
    else if (auto table = dyn_cast<dist::PerRankOp>(op))
      buffers[table] = program.addRankTable(table.getValuesAttr());
    else if (!op.hasTrait<View>())
      for (OpResult result : op.getResults())
        place(result, time);
  }

  scratchEnd = packArena(lifetimes, program.getScratchStart());
  for (auto [value, number] : lifetimeOf)
    buffers[value] = makeBuffer(proto::Buffer::SCRATCH, lifetimes[number].offset, bytesOf(value));
}

} // namespace autopar
