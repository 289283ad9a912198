#include "autopar/Runtime/Device/Cpu/TopK.h"

#include "DeviceHarness.h"

#include <cmath>
#include <cstring>
#include <numeric>

namespace autopar::test {
namespace {

using testing::ElementsAre;

std::vector<int64_t> select(const std::vector<float> &row, int64_t k) {
  std::vector<int64_t> positions(k);
  selectLargest(row, positions);
  return positions;
}

std::vector<int64_t> selectBySorting(std::span<const float> row, int64_t k) {
  std::vector<int64_t> positions(row.size());
  std::iota(positions.begin(), positions.end(), 0);
  std::ranges::stable_sort(positions, std::greater(), [&](int64_t i) { return std::abs(row[i]); });
  positions.resize(k);
  std::ranges::sort(positions);
  return positions;
}

proto::Instruction makeTopK(DeviceHarness &harness, int64_t rows, int64_t length, int64_t k) {
  proto::Instruction instruction;
  proto::TopK &op = *instruction.mutable_top_k();
  op.set_rows(rows);
  op.set_length(length);
  op.set_k(k);
  *op.mutable_input() = harness.allocate(4 * rows * length);
  *op.mutable_positions() = harness.allocate(8 * rows * k);
  return instruction;
}

TEST(TopK, PrefersNanAndThenTheFirstOfEquals) {
  EXPECT_THAT(select({1, -3, 3, 2, 3}, 2), ElementsAre(1, 2));
  EXPECT_THAT(select({0, -0.0F, 1e-45F, 0}, 2), ElementsAre(0, 2));
  EXPECT_THAT(select({INFINITY, -NAN, std::nanf("7"), 5}, 1), ElementsAre(1));
  EXPECT_THAT(select({5, -INFINITY, NAN}, 2), ElementsAre(1, 2));
  EXPECT_THAT(select({}, 0), ElementsAre());
}

TEST(TopK, AgreesWithSortingWhereValuesDifferInAnyDigit) {
  std::mt19937 random(1);
  for (uint32_t varying : {0x3U, 0x800007ffU, 0x00401801U, 0xbfffffffU}) {
    std::vector<float> row(500);
    for (float &value : row)
      value = std::bit_cast<float>(static_cast<uint32_t>(0x3f000000U ^ (random() & varying)));
    for (int64_t k : {1, 7, 250, 500})
      EXPECT_EQ(select(row, k), selectBySorting(row, k)) << varying << " " << k;
  }
}

TEST(TopK, DividesRowsAmongThreads) {
  constexpr int64_t rows = 5, length = 10'000, k = 9;
  DeviceHarness harness(proto::F32, 3);
  proto::Instruction instruction = makeTopK(harness, rows, length, k);
  auto *input = reinterpret_cast<float *>(harness.getAddress(instruction.top_k().input()));
  std::generate_n(input, rows * length,
                  [&] { return std::normal_distribution<float>()(harness.random); });
  harness.run(instruction);
  auto *result = reinterpret_cast<int64_t *>(harness.getAddress(instruction.top_k().positions()));
  for (int64_t row = 0; row < rows; ++row)
    EXPECT_EQ(std::vector(result + row * k, result + (row + 1) * k),
              selectBySorting({input + row * length, length}, k));
}

TEST(TopK, IsValidated) {
  DeviceHarness harness(proto::F32, 1);
  EXPECT_REFUSAL(harness.run(makeTopK(harness, 2, 3, 4)), "exceeds the rows' length");
  proto::Instruction instruction = makeTopK(harness, 2, 4, 1);
  proto::TopK &op = *instruction.mutable_top_k();
  op.set_k(2);
  EXPECT_REFUSAL(harness.run(instruction), "the result reaches beyond its buffer");
  *op.mutable_positions() = op.input();
  EXPECT_REFUSAL(harness.run(instruction), "overlap");
  op.set_rows(3);
  EXPECT_REFUSAL(harness.run(instruction), "the input reaches beyond its buffer");
}

} // namespace
} // namespace autopar::test
