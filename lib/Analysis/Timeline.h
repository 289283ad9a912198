#ifndef AUTOPAR_LIB_ANALYSIS_TIMELINE_H
#define AUTOPAR_LIB_ANALYSIS_TIMELINE_H

#include "autopar/Dialect/Dist.h"

namespace autopar {

/// The value whose memory `value` is: through views, and through the operands of a loop.
Value getStorage(Value value);

/// The collectives that start together with `op`, which is among them.
SmallVector<Operation *> getBucket(Operation *op);
/// Whether the op's bucket is one all-reduce over adjacent buffers.
bool isPacked(Operation *op);

/// The order of a fused entry's ops, a loop's body counted once, and what each needs for how long.
/// Writes, outputs and checks read at the very end.
class Timeline {
public:
  explicit Timeline(Block &block);

  ArrayRef<Operation *> getOps() const { return ops; }
  size_t getTime(Operation *op) const { return times.at(op); }
  /// Of a tensor that is no view. What a loop takes in is needed until its end.
  size_t getLastUse(Value value) const { return lastUses.at(value); }
  /// The time of the op before which a collective is waited for: its first user, or the end of
  /// its block or task. A reduce-scatter, whose operand is large, also ends before the next bucket
  /// of them starts.
  size_t getWait(Operation *collective) const { return waits.at(collective); }

  /// The loops that make up the entry's pipeline, which stand side by side.
  ArrayRef<dist::RepeatOp> getChunks() const { return chunks; }
  /// The time of the loop's last op, or of the pipeline's if it is part of that.
  size_t getEnd(dist::RepeatOp loop) const;

private:
  void number(Block &block);
  void findWaits(Block &block, size_t end);

  SmallVector<Operation *> ops;
  SmallVector<dist::RepeatOp> chunks;
  DenseMap<Operation *, size_t> times, waits;
  DenseMap<Value, size_t> firstUses, lastUses;
};

} // namespace autopar

#endif // AUTOPAR_LIB_ANALYSIS_TIMELINE_H
