#include "Gpu.h"

#include <thread>

namespace autopar::cuda {

void Gpu::copy(std::byte *target, const std::byte *source, size_t bytes) const {
  if (bytes > 0)
    getDriver().cuMemcpyDtoDAsync(toDevice(target), toDevice(source), bytes, getStream());
}

void Gpu::copyRows(std::byte *target, size_t targetPitch, const std::byte *source,
                   size_t sourcePitch, size_t bytes, size_t count) const {
  if (count == 1 || (targetPitch == bytes && sourcePitch == bytes))
    return copy(target, source, bytes * count);
  if (std::max(targetPitch, sourcePitch) > maxPitch) {
    for (size_t row = 0; row < count; ++row)
      copy(target + row * targetPitch, source + row * sourcePitch, bytes);
    return;
  }
  auto side = [](size_t pitch) { return Box::Side{.pitch = static_cast<int64_t>(pitch)}; };
  copyBox(target, source,
          {side(sourcePitch), side(targetPitch), static_cast<int64_t>(bytes),
           static_cast<int64_t>(count)});
}

void Gpu::copyBox(std::byte *target, const std::byte *source, const Box &box) const {
  target += box.target.offset;
  source += box.source.offset;
  if (box.height == 1)
    return copy(target, source, box.width);
  // The two-dimensional copy may refuse pitches that the driver did not choose.
  CUDA_MEMCPY3D call{};
  call.srcMemoryType = call.dstMemoryType = CU_MEMORYTYPE_DEVICE;
  call.srcDevice = toDevice(source);
  call.dstDevice = toDevice(target);
  call.srcPitch = box.source.pitch;
  call.dstPitch = box.target.pitch;
  call.srcHeight = std::max(box.height, box.source.slicePitch / box.source.pitch);
  call.dstHeight = std::max(box.height, box.target.slicePitch / box.target.pitch);
  call.WidthInBytes = box.width;
  call.Height = box.height;
  call.Depth = box.depth;
  getDriver().cuMemcpy3DAsync(&call, getStream());
}

void Gpu::fill(std::byte *target, std::byte value, size_t bytes) const {
  if (bytes > 0)
    getDriver().cuMemsetD8Async(toDevice(target), static_cast<unsigned char>(value), bytes,
                                getStream());
}

template <typename Query, typename Handle>
void Gpu::poll(const Query &query, Handle handle) const {
  while (true) {
    CUresult status = query.unchecked(handle);
    // An abort ends the waiting kernels, so work that is done may still have failed.
    watchdog();
    if (status != CUDA_ERROR_NOT_READY)
      return query.check(status);
    std::this_thread::yield();
  }
}

void Gpu::wait() const {
  if (watchdog)
    poll(getDriver().cuStreamQuery, getStream());
  else
    getDriver().cuStreamSynchronize(getStream());
}

void Gpu::wait(CUevent event) const {
  if (watchdog)
    poll(getDriver().cuEventQuery, event);
  else
    getDriver().cuEventSynchronize(event);
}

void Gpu::drain() const noexcept {
  const Driver &driver = getDriver();
  if (driver.cuCtxPushCurrent.unchecked(getHandle()) != CUDA_SUCCESS)
    return;
  driver.cuStreamSynchronize.unchecked(getStream());
  CUcontext popped = nullptr;
  driver.cuCtxPopCurrent.unchecked(&popped);
}

} // namespace autopar::cuda
