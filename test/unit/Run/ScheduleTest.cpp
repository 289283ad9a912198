#include "LearningRate.h"
#include "Shuffle.h"

#include <cmath>
#include <gmock/gmock.h>
#include <numeric>

namespace autopar::run {
namespace {

std::vector<int64_t> getOrder(int64_t count, uint64_t seed, int64_t epoch) {
  std::vector<int64_t> order(count);
  for (int64_t place = 0; place < count; ++place)
    order[place] = getShuffled(place, count, seed, epoch);
  return order;
}

TEST(ShuffleTest, IsAPermutation) {
  for (int64_t count : {1, 2, 3, 63, 64, 65, 255, 256, 257, 5000}) {
    std::vector<int64_t> order = getOrder(count, count, 2), all(count);
    std::iota(all.begin(), all.end(), 0);
    std::ranges::sort(order);
    EXPECT_EQ(order, all);
  }
}

TEST(ShuffleTest, DependsOnTheSeedAndTheEpoch) {
  EXPECT_NE(getOrder(50, 0, 0), getOrder(50, 0, 1));
  EXPECT_NE(getOrder(50, 0, 0), getOrder(50, 1, 0));
  EXPECT_NE(getOrder(50, 0, 1), getOrder(50, 1, 0));
}

TEST(ShuffleTest, KeepsTheOrderThatCheckpointsCountOn) {
  EXPECT_THAT(getOrder(10, 7, 1), testing::ElementsAre(2, 7, 5, 1, 6, 8, 9, 3, 0, 4));
  EXPECT_EQ(getShuffled(5, INT64_MAX, 7, 1), 4715306159957458869);
}

TEST(ShuffleTest, DrawsEveryOrderAboutEquallyOften) {
  constexpr int orders = 24, each = 500;
  std::map<std::vector<int64_t>, int> counts;
  for (int epoch = 0; epoch < orders * each; ++epoch)
    ++counts[getOrder(4, 0, epoch)];
  EXPECT_EQ(std::ssize(counts), orders);
  for (const auto &[order, count] : counts)
    EXPECT_NEAR(count, each, 4 * std::sqrt(each));
}

TEST(LearningRateTest, WarmsUpAndDecays) {
  auto expect = [](Decay decay, const std::vector<double> &expected) {
    LearningRate rate{.peak = 8, .floor = 2, .decay = decay, .warmupSteps = 2, .steps = 5};
    for (int step = 1; step <= 5; ++step)
      EXPECT_DOUBLE_EQ(rate.at(step), expected[step - 1]);
  };
  expect(Decay::Constant, {4, 8, 8, 8, 8});
  expect(Decay::Linear, {4, 8, 8, 6, 4});
  expect(Decay::Cosine, {4, 8, 8, 6.5, 3.5});
  EXPECT_EQ((LearningRate{.peak = 0.1, .decay = Decay::Cosine}.at(1)), 0.1);
}

} // namespace
} // namespace autopar::run
