#include "Support.h"
#include "autopar/Sharding/Shard.h"

#include <numeric>

namespace autopar::test {
namespace {

using cuda::getDriver;
using cuda::toDevice;
using testing::ElementsAre;

TEST(GpuDevice, CopiesMoreThanItsPinnedBuffersHold) {
  std::vector<int32_t> values(3'000'001);
  std::iota(values.begin(), values.end(), 0);
  std::span<const std::byte> bytes = std::as_bytes(std::span(values));
  std::unique_ptr<Device> device = createGpuDevice({});
  Memory memory = device->allocate(std::ssize(bytes), "a test");
  std::span<std::byte> target = {memory.get(), bytes.size()};
  EXPECT_EQ(device->download(target)[bytes.size() - 1], std::byte{0});
  device->upload(target, [&](std::byte *host) { std::ranges::copy(bytes, host); });
  EXPECT_EQ(std::memcmp(device->download(target), bytes.data(), bytes.size()), 0);
}

TEST(GpuDevice, AReplayedStepSeesEachNewBatch) {
  MatmulTrainer trainer(1, {});
  for (int number = 1; number < 6; ++number)
    EXPECT_EQ(trainer.evaluate(number), trainer.predict(number));
}

TEST(GpuDevice, WaitsForTheStreamOnWhichTheCallerWritesItsTensors) {
  cuda::Context gpu(0);
  cuda::Context::Scope scope(gpu);
  cuda::Stream stream = gpu.createStream();
  Memory x = gpu.allocate(8, "a test");
  MatmulTrainer trainer(1, {.stream = stream.get()});
  Shape shape = {1, 2};
  DLTensor tensor = makeTensor(x.get(), {kDLFloat, 32, 1}, shape);
  tensor.device = {kDLCUDA, 0};
  for (float value : {1.0F, 2.0F, 3.0F}) {
    getDriver().cuMemsetD32Async(toDevice(x.get()), std::bit_cast<uint32_t>(value), 2,
                                 stream.get());
    EXPECT_THAT(trainer.evaluate(tensor), ElementsAre(4 * value, 6 * value));
  }
}

TEST(GpuDevice, TakesItsArenasFromTheCallersAllocator) {
  cuda::Context gpu(0);
  std::vector<std::weak_ptr<std::byte>> given;
  auto allocate = [&](int64_t bytes) {
    Memory memory = gpu.allocate(bytes, "a test");
    given.emplace_back(memory);
    return memory;
  };
  {
    MatmulTrainer trainer(1, {.allocator = allocate});
    EXPECT_EQ(trainer.evaluate(5), trainer.predict(5));
  }
  EXPECT_FALSE(given.empty());
  EXPECT_TRUE(std::ranges::all_of(given, &std::weak_ptr<std::byte>::expired));
}

TEST(GpuDevice, RefusesWhatTheMachineLacks) {
  EXPECT_THAT([] { Trainer(makeMatmulModel(1, int64_t{1} << 42), {}); },
              refuses("not enough memory: the rank needs 4194305 MiB, but GPU 0"));
  EXPECT_THAT([] { MatmulTrainer(1, {{.gpu = 99}}); }, refuses("there is no GPU 99"));
  EXPECT_THAT([] { MatmulTrainer(1, {{.transport = "threads"}}); },
              refuses("'threads' is for CPUs, but the executable is for GPUs"));
}

} // namespace
} // namespace autopar::test
