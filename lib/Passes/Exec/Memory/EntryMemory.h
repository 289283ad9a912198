#ifndef AUTOPAR_LIB_PASSES_EXEC_MEMORY_ENTRYMEMORY_H
#define AUTOPAR_LIB_PASSES_EXEC_MEMORY_ENTRYMEMORY_H

#include "Analysis/Timeline.h"
#include "Frames.h"
#include "ProgramMemory.h"
#include "autopar/Analysis/Kernel.h"

namespace autopar {

using Kernels = DenseMap<Operation *, Kernel>;

/// Where each tensor of a fused entry lies. A value is computed where it is bound for (state, a
/// loop's total, its slot in a bucket) if that memory is free by then. Another takes over the
/// memory of an operand that dies, where its op allows that, or gets scratch for its lifetime.
class EntryMemory {
public:
  EntryMemory(ap::EntryOp entry, const Timeline &timeline, const Kernels &kernels,
              const Pipeline &pipeline, ProgramMemory &program);

  /// The memory of a tensor, or of the base of a view.
  proto::Buffer get(Value value) const { return buffers.at(getStorage(value)); }
  /// Where the frames of a chunk's loop lie in one micro-batch.
  SmallVector<int64_t> getFrames(dist::RepeatOp loop, int microBatch) const {
    return frames.getOffsets(loop, microBatch, pipelineStart);
  }
  int64_t getScratchEnd() const { return scratchEnd; }
  /// The most that the forward pass holds for the backward pass at one time.
  int64_t getActivationBytes() const { return activationBytes; }
  /// At each op, with a loop's body counted once, and at each step of a pipeline's schedule.
  const std::vector<Usage> &getUsage() const { return usage; }

private:
  DenseMap<Value, proto::Buffer> buffers;
  Frames frames;
  std::vector<Usage> usage;
  int64_t pipelineStart = 0, scratchEnd = 0, activationBytes = 0;
};

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_EXEC_MEMORY_ENTRYMEMORY_H
