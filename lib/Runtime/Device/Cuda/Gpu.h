#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_GPU_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_GPU_H

#include "Box.h"
#include "Context.h"

#include <functional>

namespace autopar::cuda {

/// One rank's GPU and a stream on it. The waits need the context to be current.
class Gpu : public Context {
public:
  explicit Gpu(int ordinal, int priority = 0)
      : Context(ordinal), stream(createStream(priority)),
        maxPitch(getAttribute(CU_DEVICE_ATTRIBUTE_MAX_PITCH)) {}

  CUstream getStream() const { return stream.get(); }

  // These go on the stream. The context must be current.

  void copy(std::byte *target, const std::byte *source, size_t bytes) const;
  /// `count` rows of `bytes` each, which start the pitches apart.
  void copyRows(std::byte *target, size_t targetPitch, const std::byte *source, size_t sourcePitch,
                size_t bytes, size_t count) const;
  /// Its pitches must be within the GPU's limit.
  void copyBox(std::byte *target, const std::byte *source, const Box &box) const;
  void fill(std::byte *target, std::byte value, size_t bytes) const;

  /// A peer that never comes would block the driver's own waits for good. From now on they poll
  /// instead, and call `check`, which throws once the job has failed.
  void setWatchdog(std::function<void()> check) { watchdog = std::move(check); }
  /// Returns once all that is on the stream has run.
  void wait() const;
  void wait(CUevent event) const;
  /// For destructors, which must not free what the stream still uses, whatever has failed.
  void drain() const noexcept;

private:
  template <typename Query, typename Handle>
  void poll(const Query &query, Handle handle) const;

  Stream stream;
  size_t maxPitch;
  std::function<void()> watchdog;
};

} // namespace autopar::cuda

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_GPU_H
