#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_COMMSTREAM_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_COMMSTREAM_H

#include "Boxes.h"
#include "Runtime/Device/Cuda/Gpu.h"

#include <span>

namespace autopar::nccl {

/// A CUDA stream for communication, with a higher priority than the compute stream. A marker in
/// host memory says which wait it is in, since events cannot be queried inside a graph. A second
/// stream writes it, so that nothing stands between two collectives.
class CommStream : public cuda::Gpu {
public:
  explicit CommStream(const cuda::Context &gpu);
  ~CommStream() {
    drain();
    marking.drain();
  }

  // These go on the stream. The context must be current.

  void copyBoxes(std::span<const Box> boxes, std::byte *target, const std::byte *source) const;
  /// Once the event has happened, sets the marker to the number of a wait, or to 0 for none.
  void mark(const cuda::Event &after, uint32_t wait);
  /// Makes a stream wait for the marks so far.
  void rejoin(CUstream stream);

  /// The last mark that the stream has reached. Any thread may ask.
  uint32_t getMark() const { return *reinterpret_cast<const volatile uint32_t *>(marker.get()); }

private:
  cuda::Gpu marking;
  cuda::Event marked;
  bool hasMarks = false;
  std::shared_ptr<std::byte> marker;
  CUdeviceptr markerOnGpu = 0;
};

} // namespace autopar::nccl

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_COMMSTREAM_H
