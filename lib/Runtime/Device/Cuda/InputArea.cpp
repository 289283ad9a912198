#include "InputArea.h"

#include <algorithm>

namespace autopar::cuda {
namespace {

class GpuInputArea final : public InputArea {
public:
  GpuInputArea(const Gpu &compute, size_t bytes)
      : compute(compute), copier(compute.getOrdinal()), pinned(copier.allocatePinned(bytes)),
        onGpu(copier.allocate(bytes, "a prefetched batch")), arrived(copier.createEvent()) {}
  ~GpuInputArea() override { copier.drain(); }

  void write(size_t bytes, FunctionRef<void(std::byte *)> produce) override {
    Context::Scope scope(copier);
    // A batch that no call has taken may still be on its way.
    copier.wait();
    produce(pinned.get());
    if (bytes > 0)
      getDriver().cuMemcpyHtoDAsync(toDevice(onGpu.get()), pinned.get(), bytes, copier.getStream());
    getDriver().cuEventRecord(arrived.get(), copier.getStream());
  }

  void read(std::span<const Piece> pieces) override {
    Context::Scope scope(compute);
    getDriver().cuStreamWaitEvent(compute.getStream(), arrived.get(), CU_EVENT_WAIT_DEFAULT);
    for (const auto &[offset, target] : pieces)
      compute.copy(target.data(), onGpu.get() + offset, target.size());
  }

private:
  const Gpu &compute;
  Gpu copier;
  Memory pinned, onGpu;
  Event arrived;
};

} // namespace

std::unique_ptr<InputArea> createInputArea(const Gpu &gpu, size_t bytes) {
  return std::make_unique<GpuInputArea>(gpu, std::max<size_t>(bytes, 1));
}

} // namespace autopar::cuda
