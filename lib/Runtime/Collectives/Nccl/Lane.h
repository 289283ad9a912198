#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_LANE_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_LANE_H

#include "Boxes.h"
#include "Runtime/Device/Cuda/Gpu.h"

#include <span>

namespace autopar::nccl {

/// A stream for communication, more urgent than the one that computes. A word in the host's memory
/// says which wait it is in, since inside a graph no event can.
class Lane : public cuda::Gpu {
public:
  explicit Lane(const cuda::Context &gpu);
  ~Lane() { drain(); }

  // These go on the stream. The context must be current.

  void copyBoxes(std::span<const Box> boxes, std::byte *target, const std::byte *source) const;
  /// 0 is no wait.
  void mark(uint32_t wait) const;

  /// The last mark that the stream has reached. Any thread may ask.
  uint32_t getMark() const { return *reinterpret_cast<const volatile uint32_t *>(word.get()); }

private:
  std::shared_ptr<std::byte> word;
  CUdeviceptr wordOnGpu = 0;
};

} // namespace autopar::nccl

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_LANE_H
