#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_MIXED_MIRROR_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_MIXED_MIRROR_H

#include "autopar/Sharding/Shard.h"

#include <functional>
#include <memory>

namespace autopar::mixed {

/// Host memory that stands in for a collective's source and target on a GPU. Intervals count bytes,
/// and lie at the same offsets on both sides. The GPU's context must be current.
class Mirror {
public:
  virtual ~Mirror() = default;

  /// Returns the source's stand-in once those parts have arrived in it. All earlier work of the
  /// compute stream has then run, so the target's stand-in is free too.
  virtual const std::byte *download(const std::byte *source, std::span<const Interval> parts) = 0;
  virtual std::byte *getTarget() = 0;
  /// Puts copies from the target's stand-in on the compute stream.
  virtual void upload(std::byte *target, std::span<const Interval> parts) = 0;
};

/// `stream` is the CUstream that computes. While the host waits for it, it calls `check`, which
/// throws once the job has failed. Throws Error.
std::unique_ptr<Mirror> createMirror(void *stream, int64_t sourceBytes, int64_t targetBytes,
                                     std::function<void()> check);

} // namespace autopar::mixed

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_MIXED_MIRROR_H
