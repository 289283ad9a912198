#ifndef AUTOPAR_LIB_PASSES_EXEC_MEMORY_PLACEMENT_H
#define AUTOPAR_LIB_PASSES_EXEC_MEMORY_PLACEMENT_H

#include "Analysis/KernelCache.h"
#include "Arena.h"
#include "Timeline.h"

namespace autopar {

/// Assigns an entry's computed values to state, or to places within lifetimes of scratch memory. A
/// value is computed where it is bound for (state, a loop's total, its place in a bucket) if that
/// memory is free by then. Another takes over the memory of an operand that dies, where its op
/// allows that, or gets a lifetime of its own.
class Placement {
public:
  struct Place {
    size_t lifetime;
    int64_t offset = 0;
  };

  Placement(ap::EntryOp entry, const Timeline &timeline, KernelCache &kernels);

  SmallVector<Lifetime> lifetimes;
  DenseMap<Value, Place> places;
  /// The values that are computed in a global's memory.
  DenseMap<Value, StringRef> inState;

private:
  void reserveJoin(exec::JoinOp join);
  void reserveBucket(exec::StartOp start);
  void keepUntil(Value value, size_t wait);
  bool canOverwrite(Value old, OpResult result);
  bool isReplaceable(Value old, OpResult result);
  Value findPredecessor(OpResult result);
  void place(OpResult result);

  const Timeline &timeline;
  KernelCache &kernels;
  /// A row that is overwritten where it was read takes half as much of a GPU's L2 cache.
  bool isForGpu;
  llvm::StringMap<SmallVector<Value>> reads;
  DenseMap<Value, StringRef> writtenTo;
  DenseMap<Value, Value> yieldedTo;
  DenseMap<Value, size_t> busyUntil;
  DenseSet<Value> replaced;
  /// How many collectives and sends read each value, which they may do until their waits.
  DenseMap<Value, int> transfers;
};

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_EXEC_MEMORY_PLACEMENT_H
