#include "Caller.h"
#include "Runtime/Collectives/Mixed/Mirror.h"

namespace autopar::cuda {
namespace {

class PinnedMirror final : public mixed::Mirror {
public:
  PinnedMirror(void *stream, int64_t sourceBytes, int64_t targetBytes, std::function<void()> check)
      : gpu(chooseGpu({.stream = stream})), compute(static_cast<CUstream>(stream)),
        arrived(gpu.createEvent()), source(gpu.allocatePinned(std::max<int64_t>(sourceBytes, 1))),
        target(gpu.allocatePinned(std::max<int64_t>(targetBytes, 1))) {
    gpu.setWatchdog(std::move(check));
  }

  const std::byte *download(const std::byte *onGpu, std::span<const Interval> parts) override {
    for (const Interval &part : parts)
      getDriver().cuMemcpyDtoHAsync(source.get() + part.begin, toDevice(onGpu + part.begin),
                                    part.size(), compute);
    getDriver().cuEventRecord(arrived.get(), compute);
    gpu.wait(arrived.get());
    return source.get();
  }

  std::byte *getTarget() override { return target.get(); }

  void upload(std::byte *onGpu, std::span<const Interval> parts) override {
    for (const Interval &part : parts)
      getDriver().cuMemcpyHtoDAsync(toDevice(onGpu + part.begin), target.get() + part.begin,
                                    part.size(), compute);
  }

private:
  Gpu gpu;
  CUstream compute;
  Event arrived;
  std::shared_ptr<std::byte> source, target;
};

} // namespace
} // namespace autopar::cuda

std::unique_ptr<autopar::mixed::Mirror> autopar::mixed::createMirror(void *stream,
                                                                     int64_t sourceBytes,
                                                                     int64_t targetBytes,
                                                                     std::function<void()> check) {
  return std::make_unique<cuda::PinnedMirror>(stream, sourceBytes, targetBytes, std::move(check));
}
