// What only a double can show: the calls that a step makes, and what happens if one goes wrong.

#include "../Gpu/Support.h"
#include "Double.h"

#include <nccl.h>

namespace autopar::test {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::IsEmpty;

class GpuFaults : public testing::Test {
protected:
  ~GpuFaults() override {
    doubles::clearInjections();
    doubles::configure(settings);
    EXPECT_THAT(doubles::takeViolations(), IsEmpty());
    EXPECT_EQ(doubles::getCounters().liveObjects, liveObjects);
  }

  void setSeed(uint64_t seed) const {
    doubles::Settings own = settings;
    own.seed = seed;
    doubles::configure(own);
  }

  /// Whether two ranks get the right sums. `prepare` runs in rank 0 before its first step.
  static bool sumsRight(const std::function<void()> &prepare) {
    std::atomic<bool> isRight = true;
    auto body = [&](int rank, const WorldOptions &options) {
      MatmulTrainer trainer(2, {options});
      if (rank == 0)
        prepare();
      for (int number = 1; number < 4; ++number)
        if (trainer.evaluate(number) != trainer.predict(number))
          isRight = false;
    };
    return runJob(2, body) == std::vector<std::string>(2) && isRight;
  }

  doubles::Settings settings = doubles::getSettings();
  int64_t liveObjects = doubles::getCounters().liveObjects;
};

TEST_F(GpuFaults, AStepIsOneGraphAndOneWaitAndAllocatesNothing) {
  MatmulTrainer trainer(1, {});
  trainer.evaluate(1);
  trainer.evaluate(2);
  doubles::Counters before = doubles::getCounters();
  int64_t matmuls = doubles::countCalls("cublasLtMatmul");
  EXPECT_EQ(trainer.evaluate(3), trainer.predict(3));
  doubles::Counters after = doubles::getCounters();
  EXPECT_EQ(after.graphLaunches - before.graphLaunches, 1);
  EXPECT_EQ(after.hostWaits - before.hostWaits, 1);
  EXPECT_EQ(after.allocations, before.allocations);
  EXPECT_EQ(doubles::countCalls("cublasLtMatmul"), matmuls);
}

TEST_F(GpuFaults, EveryOrderOfTheStreamsGivesTheSum) {
  for (uint64_t seed = 0; seed < 4; ++seed) {
    setSeed(seed);
    EXPECT_TRUE(sumsRight([] {})) << "seed " << seed;
  }
}

TEST_F(GpuFaults, RemovingAnEventWaitGivesAWrongSum) {
  // The collective waits for the matmul, and the result's copy for the collective. Waits 2 and 3
  // are those of the watchdog's marks, through which wait 5 also follows the collective.
  for (const std::vector<int> &dropped : {std::vector{1}, std::vector{4, 5}}) {
    bool isEverWrong = false;
    // About every other order exposes it. Which seeds those are depends on the waits so far.
    for (uint64_t seed = 0; seed < 64 && !isEverWrong; ++seed) {
      setSeed(seed);
      isEverWrong = !sumsRight([&] {
        for (int nth : dropped)
          doubles::inject("cuStreamWaitEvent", nth, CUDA_SUCCESS, 0);
      });
    }
    EXPECT_TRUE(isEverWrong) << "wait " << dropped.front();
    doubles::takeViolations();
  }
}

TEST_F(GpuFaults, EveryFailingCallIsAnErrorThatNamesIt) {
  for (const char *function :
       {"cuDevicePrimaryCtxRetain", "cuStreamCreateWithPriority", "cuEventCreate", "cuMemAlloc",
        "cuMemHostAlloc", "cuMemGetInfo", "cuMemsetD8Async", "cuMemcpyHtoDAsync",
        "cuMemcpyDtoHAsync", "cuStreamSynchronize", "cuStreamBeginCapture",
        "cuGraphInstantiateWithFlags", "cuGraphLaunch", "cublasLtCreate", "cublasLtMatmul"}) {
    bool isCublas = std::string_view(function).starts_with("cublas");
    doubles::inject(function, 1, isCublas ? 14 : CUDA_ERROR_UNKNOWN);
    auto run = [] {
      MatmulTrainer trainer(1, {});
      trainer.evaluate(1);
      trainer.evaluate(2);
    };
    EXPECT_THAT(run, refuses(function + std::string(" failed")));
  }
}

TEST_F(GpuFaults, AFailureOfNcclInOneRankStopsBoth) {
  for (const char *function : {"ncclGetUniqueId", "ncclCommInitRankConfig", "ncclAllReduce"}) {
    doubles::inject(function, 1, ncclSystemError);
    auto body = [](int, const WorldOptions &options) { MatmulTrainer(2, {options}).evaluate(1); };
    EXPECT_THAT(runJob(2, body), Each(HasSubstr(function + std::string(" failed"))));
  }
}

TEST_F(GpuFaults, AnErrorThatNcclFindsLaterStopsBoth) {
  auto body = [](int rank, const WorldOptions &options) {
    MatmulTrainer trainer(2, {options});
    trainer.evaluate(1);
    if (rank == 0)
      doubles::inject("ncclCommGetAsyncError", 1, ncclRemoteError, 0);
    trainer.evaluate(2);
  };
  EXPECT_THAT(runJob(2, body), Each(HasSubstr("network error")));
}

} // namespace
} // namespace autopar::test
