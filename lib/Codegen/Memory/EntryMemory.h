#ifndef AUTOPAR_LIB_CODEGEN_MEMORY_ENTRYMEMORY_H
#define AUTOPAR_LIB_CODEGEN_MEMORY_ENTRYMEMORY_H

#include "ProgramMemory.h"
#include "autopar/Codegen/Kernel.h"

namespace autopar {

using Kernels = DenseMap<Operation *, Kernel>;

/// Where each tensor of a fused entry lies. A value that is written to state is computed there if
/// the old one is no longer needed. Another takes over the memory of an operand that dies, where
/// its op allows that, or else gets scratch memory for its lifetime.
class EntryMemory {
public:
  EntryMemory(ap::EntryOp entry, const Kernels &kernels, ProgramMemory &program);

  /// The memory of a tensor, or of the base of a view.
  proto::Buffer get(Value value) const { return buffers.at(getViewBase(value)); }
  int64_t getScratchEnd() const { return scratchEnd; }
  /// What the forward pass holds for later phases.
  int64_t getActivationBytes() const { return activationBytes; }

private:
  DenseMap<Value, proto::Buffer> buffers;
  int64_t scratchEnd = 0, activationBytes = 0;
};

} // namespace autopar

#endif // AUTOPAR_LIB_CODEGEN_MEMORY_ENTRYMEMORY_H
