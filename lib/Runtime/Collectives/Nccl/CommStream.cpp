#include "CommStream.h"

#include <cstring>
#include <utility>

namespace autopar::nccl {

using cuda::getDriver;

static int findUrgentPriority(const cuda::Context &gpu) {
  cuda::Context::Scope scope(gpu);
  int least = 0, greatest = 0;
  getDriver().cuCtxGetStreamPriorityRange(&least, &greatest);
  return greatest;
}

CommStream::CommStream(const cuda::Context &gpu)
    : Gpu(gpu.getOrdinal(), findUrgentPriority(gpu)),
      marking(gpu.getOrdinal(), findUrgentPriority(gpu)), marked(createEvent()),
      marker(allocatePinned(sizeof(uint32_t), CU_MEMHOSTALLOC_DEVICEMAP)) {
  Scope scope(*this);
  std::memset(marker.get(), 0, sizeof(uint32_t));
  getDriver().cuMemHostGetDevicePointer(&markerOnGpu, marker.get(), 0);
}

void CommStream::copyBoxes(std::span<const Box> boxes, std::byte *target,
                           const std::byte *source) const {
  for (const Box &box : boxes)
    copyBox(target, source, box);
}

void CommStream::mark(const cuda::Event &after, uint32_t wait) {
  getDriver().cuStreamWaitEvent(marking.getStream(), after.get(), CU_EVENT_WAIT_DEFAULT);
  getDriver().cuMemsetD32Async(markerOnGpu, wait, 1, marking.getStream());
  hasMarks = true;
}

void CommStream::rejoin(CUstream stream) {
  if (!std::exchange(hasMarks, false))
    return;
  getDriver().cuEventRecord(marked.get(), marking.getStream());
  getDriver().cuStreamWaitEvent(stream, marked.get(), CU_EVENT_WAIT_DEFAULT);
}

} // namespace autopar::nccl
