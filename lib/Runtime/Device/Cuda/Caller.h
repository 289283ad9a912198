#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CALLER_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CALLER_H

#include "HostCopies.h"
#include "autopar/Runtime/Device/Device.h"

namespace autopar::cuda {

/// The ordinal of the GPU that the options mean.
int chooseGpu(const GpuOptions &options);

/// What an embedder has on the GPU: its stream, its tensors and its allocator's memory. The context
/// must be current.
///
/// The runtime never enqueues work on that stream, which could not be captured if it is a default
/// stream or other threads use it. Waiting for it gives the same order, since every call of a
/// trainer has finished when it returns.
class Caller {
public:
  /// Throws Error if the stream belongs to another context.
  Caller(const Gpu &gpu, HostCopies &copies, void *stream);

  Memory borrow(const Allocator &allocator, int64_t bytes, std::string_view purpose) const;

  // As in Device, for tensors that are not in the host's memory.

  std::string admit(const DLTensor &tensor) const;
  DLTensor fetch(const DLTensor &tensor, std::vector<std::byte> &storage) const;
  void copyShard(std::byte *target, const DLTensor &tensor, const Shard &shard,
                 proto::DType dtype) const;

private:
  bool isOnThisGpu(const std::byte *address) const;
  /// Makes the GPU's stream wait for what is now on the caller's. CU_STREAM_PER_THREAD is the
  /// calling thread's, so that must be the embedder's.
  void follow() const;

  const Gpu &gpu;
  HostCopies &copies;
  CUstream stream;
  Event event;
};

} // namespace autopar::cuda

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CALLER_H
