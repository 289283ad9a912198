#include "Prefetcher.h"

#include "../Core/Support.h"
#include "TestSupport.h"

#include <cstring>
#include <semaphore>

namespace autopar::test {
namespace {

using namespace std::chrono_literals;

TEST(Prefetcher, ReadsOneBatchAheadAndKeepsItsFailureForItsTurn) {
  std::array<int64_t, 16> ids = {0, 4, 4, 2, 1, 1, 1, 1, 0, 0, 0, 0, 3, 3, 3, 3};
  std::counting_semaphore<> reads(0);
  auto read = [&](int64_t begin, std::span<std::byte> target) {
    reads.release();
    if (begin == 64)
      throw Error("the disk is gone");
    std::memcpy(target.data(), &ids[begin / 8], target.size());
  };
  run::Dataset data({{"ids", getHostType(proto::I64), {4}, read, 32}}, 4, std::nullopt);
  Trainer trainer(std::make_shared<LoadedExecutable>(makePickModel(2), "model"), {},
                  PickWeights().list, UnknownWeights::Refuse);
  auto evaluate = [&](const Batch &batch) {
    EXPECT_NE(batch.buffer, nullptr);
    Outputs outputs;
    trainer.evaluate(batch, outputs);
    return *static_cast<float *>(outputs.getTensors()[0].tensor.data);
  };
  {
    run::Prefetcher prefetcher(trainer, data, std::nullopt);
    Batch first = prefetcher.take(0, /*isLast=*/false);
    // The second batch is read although nobody has asked for it, and the first stays intact.
    EXPECT_TRUE(reads.try_acquire_for(30s) && reads.try_acquire_for(30s));
    EXPECT_EQ(evaluate(first), 37);
    EXPECT_EQ(evaluate(prefetcher.take(1, /*isLast=*/false)), 8);
    EXPECT_THAT([&] { prefetcher.take(2, /*isLast=*/false); }, refuses("the disk is gone"));
    while (reads.try_acquire())
      continue;
    EXPECT_EQ(evaluate(prefetcher.take(3, /*isLast=*/true)), 32);
  }
  EXPECT_TRUE(reads.try_acquire());
  EXPECT_FALSE(reads.try_acquire());
}

} // namespace
} // namespace autopar::test
