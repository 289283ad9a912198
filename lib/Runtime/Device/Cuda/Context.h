#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CONTEXT_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CONTEXT_H

#include "Driver.h"

#include <memory>

namespace autopar::cuda {

using Stream = std::shared_ptr<CUstream_st>;
using Event = std::shared_ptr<CUevent_st>;

/// A GPU's primary context, which the CUDA runtime, and so an embedder, uses too. Copies share it,
/// and what it creates keeps it alive. Its functions work whichever context is current.
class Context {
public:
  /// Throws Error if there is no such GPU.
  explicit Context(int ordinal);

  /// Makes the context current on this thread, and restores the thread's own when it ends.
  class Scope {
  public:
    explicit Scope(const Context &context);
    ~Scope();
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;
  };

  int getOrdinal() const { return ordinal; }
  CUdevice getDevice() const { return device; }
  CUcontext getHandle() const { return handle.get(); }
  int getAttribute(CUdevice_attribute attribute) const;
  /// "GPU 0 (NVIDIA H100)"
  std::string describe() const;

  /// It does not synchronise with the default stream. Lower priorities are more urgent.
  Stream createStream(int priority = 0) const;
  Event createEvent(unsigned flags = CU_EVENT_DISABLE_TIMING) const;
  /// Not zeroed. Throws Error, naming `purpose`.
  std::shared_ptr<std::byte> allocate(size_t bytes, std::string_view purpose) const;
  std::shared_ptr<std::byte> allocatePinned(size_t bytes, unsigned flags = 0) const;

  /// Calls `release(resource)`, with the context current, after the last owner has gone. Nobody is
  /// left to hear of a failure then.
  template <typename T, typename Release>
  std::shared_ptr<T> own(T *resource, Release release) const {
    return {resource, [context = handle, release](T *dying) mutable {
              const Driver &driver = getDriver();
              if (driver.cuCtxPushCurrent.unchecked(context.get()) != CUDA_SUCCESS)
                return;
              release(dying);
              CUcontext popped = nullptr;
              driver.cuCtxPopCurrent.unchecked(&popped);
            }};
  }

private:
  int ordinal;
  CUdevice device = 0;
  std::shared_ptr<CUctx_st> handle;
};

} // namespace autopar::cuda

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CONTEXT_H
