// A batch travels to the GPU on a stream of its own, and a step waits for exactly that.

#include "../Gpu/Support.h"
#include "Double.h"

#include <thread>

namespace autopar::test {
namespace {

class GpuPrefetch : public testing::Test {
protected:
  ~GpuPrefetch() override {
    doubles::clearInjections();
    doubles::configure(settings);
    EXPECT_THAT(doubles::takeViolations(), testing::IsEmpty());
    EXPECT_EQ(doubles::getCounters().liveObjects, liveObjects);
  }

  void setSeed(uint64_t seed) const {
    doubles::Settings own = settings;
    own.seed = seed;
    doubles::configure(own);
  }

  /// Whether each batch gives its own result, while the next one is being filled in.
  static bool runsAhead(MatmulTrainer &trainer) {
    std::array buffers = {trainer.createBuffer(), trainer.createBuffer()};
    trainer.fill(*buffers[0], 0);
    bool isRight = true;
    for (int number = 0; number < 6; ++number) {
      std::jthread next([&] { trainer.fill(*buffers[(number + 1) % 2], number + 1); });
      isRight &= trainer.evaluate(Batch::ofBuffer(*buffers[number % 2])) == trainer.predict(number);
    }
    return isRight;
  }

  doubles::Settings settings = doubles::getSettings();
  int64_t liveObjects = doubles::getCounters().liveObjects;
};

TEST_F(GpuPrefetch, EveryOrderOfTheStreamsGivesEachBatchsResult) {
  for (uint64_t seed = 0; seed < 8; ++seed) {
    setSeed(seed);
    MatmulTrainer alone(1, {});
    EXPECT_TRUE(runsAhead(alone)) << "seed " << seed;
    auto body = [&](int, const WorldOptions &options) {
      MatmulTrainer trainer(2, {options});
      EXPECT_TRUE(runsAhead(trainer)) << "seed " << seed;
    };
    EXPECT_THAT(runJob(2, body), testing::Each(""));
  }
}

TEST_F(GpuPrefetch, WithoutItsEventWaitAStepMissesTheBatch) {
  MatmulTrainer trainer(1, {});
  std::unique_ptr<BatchBuffer> buffer = trainer.createBuffer();
  bool isEverWrong = false;
  for (int seed = 0; seed < 16 && !isEverWrong; ++seed) {
    setSeed(seed);
    trainer.fill(*buffer, seed);
    doubles::inject("cuStreamWaitEvent", 1, CUDA_SUCCESS);
    isEverWrong = trainer.evaluate(Batch::ofBuffer(*buffer)) != trainer.predict(seed);
  }
  EXPECT_TRUE(isEverWrong);
}

TEST_F(GpuPrefetch, AStepCopiesNothingFromTheHost) {
  MatmulTrainer trainer(1, {});
  std::unique_ptr<BatchBuffer> buffer = trainer.createBuffer();
  trainer.evaluate(1);
  trainer.evaluate(2);
  int64_t allocations = doubles::getCounters().allocations;
  trainer.fill(*buffer, 3);
  int64_t uploads = doubles::countCalls("cuMemcpyHtoDAsync");
  int64_t waits = doubles::getCounters().hostWaits;
  EXPECT_EQ(trainer.evaluate(Batch::ofBuffer(*buffer)), trainer.predict(3));
  EXPECT_EQ(doubles::countCalls("cuMemcpyHtoDAsync"), uploads);
  EXPECT_EQ(doubles::getCounters().hostWaits, waits + 1);
  EXPECT_EQ(doubles::getCounters().allocations, allocations);
}

TEST_F(GpuPrefetch, ABatchArrivesWhileAStepIsUnfinished) {
  cuda::Context gpu(0);
  cuda::Context::Scope scope(gpu);
  cuda::Stream stream = gpu.createStream();
  Memory x = gpu.allocate(8, "a test");
  MatmulTrainer trainer(1, {.stream = stream.get()});
  std::unique_ptr<BatchBuffer> buffer = trainer.createBuffer();
  Shape shape = {1, 2};
  DLTensor tensor = makeTensor(x.get(), {kDLFloat, 32, 1}, shape);
  tensor.device = {kDLCUDA, 0};

  // The step follows the caller's stream, which stands still until the next batch has arrived.
  std::atomic<bool> hasArrived = false;
  int64_t copies = doubles::countCalls("cuMemcpyDtoHAsync");
  ASSERT_EQ(doubles::enqueue(stream.get(), {"a gate", [&] { return hasArrived.load(); }}),
            CUDA_SUCCESS);
  std::jthread loader([&] {
    // The copy of its result is the last thing that a step issues.
    while (doubles::countCalls("cuMemcpyDtoHAsync") == copies)
      std::this_thread::yield();
    // A buffer waits for its last transfer before it takes a new batch.
    trainer.fill(*buffer, 1);
    trainer.fill(*buffer, 2);
    hasArrived = true;
  });
  trainer.evaluate(tensor);
  EXPECT_TRUE(hasArrived);
  loader.join();
  EXPECT_EQ(trainer.evaluate(Batch::ofBuffer(*buffer)), trainer.predict(2));
  EXPECT_THAT([&] { buffer->fill(std::vector<NamedTensor>{{"x", tensor}}); },
              refuses("input 'x' is not in the CPU's memory, so it cannot be prefetched"));
}

TEST_F(GpuPrefetch, ABufferOutlivesItsTrainer) {
  std::unique_ptr<BatchBuffer> buffer = MatmulTrainer(1, {}).createBuffer();
  MatmulTrainer other(1, {});
  other.fill(*buffer, 1);
  EXPECT_THAT([&] { other.evaluate(Batch::ofBuffer(*buffer)); }, refuses("another trainer"));
}

} // namespace
} // namespace autopar::test
