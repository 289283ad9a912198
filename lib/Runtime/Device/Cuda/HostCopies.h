#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_HOSTCOPIES_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_HOSTCOPIES_H

#include "Gpu.h"
#include "autopar/IO/HostTensor.h"

#include <array>

namespace autopar::cuda {

/// Copies between a GPU and pageable memory through two pinned buffers, so that the host fills or
/// empties one while the GPU works on the other. Small uploads share a buffer, and wait for
/// nothing. The context must be current.
class HostCopies {
public:
  static constexpr size_t bufferBytes = size_t{4} << 20;

  explicit HostCopies(const Gpu &gpu);

  /// They return once the source has been read, which may be before the target is written.
  void upload(std::byte *target, std::span<const std::byte> source);
  void upload(std::byte *target, const DLTensor &tensor, const Shard &shard, proto::DType dtype);
  /// Returns once the target is written.
  void download(std::byte *target, std::span<const std::byte> source);

  /// Waits for the stream, after which both buffers are free.
  void finish();

private:
  struct Buffer {
    std::shared_ptr<std::byte> memory;
    /// Follows the last copy from or to it, if `isBusy`.
    Event done;
    bool isBusy = false;
  };

  void begin(std::byte *target);
  /// The place of the upload's next bytes: at most `bytes`, and whole elements of any type.
  std::span<std::byte> reserve(size_t bytes);
  /// Sends what has been reserved.
  void flush();
  void markBusy(Buffer &buffer) const;
  void awaitFree(Buffer &buffer) const;

  const Gpu &gpu;
  std::array<Buffer, 2> buffers;
  size_t current = 0;
  /// In the current buffer, [0, sent) is on its way, and [sent, used) is to go to `next`.
  size_t sent = 0, used = 0;
  std::byte *next = nullptr;
};

} // namespace autopar::cuda

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_HOSTCOPIES_H
