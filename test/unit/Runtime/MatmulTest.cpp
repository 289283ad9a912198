#include "DeviceHarness.h"
#include "autopar/Core/Executable.h"

#include <cmath>

namespace autopar::test {
namespace {

class MatmulTest : public testing::TestWithParam<proto::DType> {
protected:
  /// Each order is that of DeviceHarness::makeView, over [batch, batch, rows, columns].
  void check(const Shape &batch, int64_t m, int64_t n, int64_t k,
             const std::array<std::vector<int>, 3> &orders, int64_t padding, int numThreads) {
    SCOPED_TRACE(testing::PrintToString(std::tuple(batch, m, n, k, orders, padding, numThreads)));
    DeviceHarness harness(GetParam(), numThreads);
    proto::Instruction instruction;
    proto::Matmul &matmul = *instruction.mutable_matmul();
    matmul.set_dtype(GetParam());
    matmul.mutable_batch()->Assign(batch.begin(), batch.end());
    matmul.set_m(m);
    matmul.set_n(n);
    matmul.set_k(k);
    *matmul.mutable_lhs() = harness.makeRandomView({batch[0], batch[1], m, k}, orders[0], padding);
    *matmul.mutable_rhs() = harness.makeRandomView({batch[0], batch[1], k, n}, orders[1], padding);
    *matmul.mutable_result() = harness.makeView({batch[0], batch[1], m, n}, orders[2], padding);
    harness.run(instruction);

    // The sum's error, plus one rounding of the result.
    double sumError = std::min(harness.getEpsilon(), 0x1p-23) * 4 * static_cast<double>(k);
    // Large results are sampled, along a stride that visits every row and column.
    int64_t stride = m * n > 10000 ? 97 : 1;
    for (int64_t a = 0; a < batch[0]; ++a)
      for (int64_t b = 0; b < batch[1]; ++b)
        for (int64_t element = m * n - 1; element >= 0; element -= stride) {
          auto [row, column] = std::div(element, n);
          double expected = 0;
          for (int64_t i = 0; i < k; ++i)
            expected += harness.get(matmul.lhs(), {a, b, row, i}) *
                        harness.get(matmul.rhs(), {a, b, i, column});
          ASSERT_NEAR(harness.get(matmul.result(), {a, b, row, column}), expected,
                      sumError + harness.getEpsilon() * std::abs(expected) / 2);
        }
    if (padding > 0) {
      Shape last = orders[2].back() == 3 ? Shape{m - 1, n} : Shape{m, n - 1};
      EXPECT_TRUE(std::isnan(harness.get(matmul.result(), {0, 0, last[0], last[1]})));
    }
  }

  /// `isKept` is the mask along `side`.
  void checkMasked(std::array<int64_t, 3> sizes, proto::Matmul::Side side,
                   const std::function<bool(int64_t)> &isKept, int transposed, bool accumulates) {
    SCOPED_TRACE(testing::PrintToString(std::tuple(sizes, side, transposed, accumulates)));
    auto [m, n, k] = sizes;
    DeviceHarness harness(GetParam(), 2);
    proto::Instruction instruction;
    proto::Matmul &matmul = *instruction.mutable_matmul();
    matmul.set_dtype(GetParam());
    matmul.set_m(m);
    matmul.set_n(n);
    matmul.set_k(k);
    matmul.set_accumulates(accumulates);
    auto make = [&](int64_t rows, int64_t columns, int bit) {
      return harness.makeRandomView(
          {rows, columns}, (transposed & bit) != 0 ? std::vector{1, 0} : std::vector{0, 1}, 1);
    };
    *matmul.mutable_lhs() = make(m, k, 1);
    *matmul.mutable_rhs() = make(k, n, 2);
    *matmul.mutable_result() = make(m, n, 4);
    *matmul.mutable_mask() = harness.allocate(sizes[side]);
    matmul.set_masked_side(side);
    for (int64_t i = 0; i < sizes[side]; ++i) {
      harness.getAddress(matmul.mask())[i] = std::byte(isKept(i));
      // A term that is left out is not multiplied by 0 either.
      if (!isKept(i) && side == proto::Matmul::M)
        harness.set(matmul.lhs(), {i, 0}, NAN);
      else if (!isKept(i))
        harness.set(matmul.rhs(),
                    {side == proto::Matmul::K ? i : 0, side == proto::Matmul::N ? i : 0}, NAN);
    }
    std::vector<double> expected(m * n);
    for (int64_t element = 0; element < m * n; ++element) {
      auto [row, column] = std::div(element, n);
      expected[element] = accumulates ? harness.get(matmul.result(), {row, column}) : 0;
      for (int64_t i = 0; i < k; ++i)
        if (isKept(std::array{row, column, i}[side]))
          expected[element] +=
              harness.get(matmul.lhs(), {row, i}) * harness.get(matmul.rhs(), {i, column});
    }
    harness.run(instruction);
    double sumError = std::min(harness.getEpsilon(), 0x1p-23) * 4 * static_cast<double>(k + 1);
    for (int64_t element = 0; element < m * n; ++element)
      ASSERT_NEAR(harness.get(matmul.result(), {element / n, element % n}), expected[element],
                  sumError + harness.getEpsilon() * std::abs(expected[element]) / 2);
  }

  static std::array<std::vector<int>, 3> getOrders(int transposed) {
    auto order = [&](int bit) {
      return (transposed & bit) != 0 ? std::vector{0, 1, 3, 2} : std::vector{0, 1, 2, 3};
    };
    return {order(1), order(2), order(4)};
  }
};

TEST_P(MatmulTest, HandlesEveryTransposition) {
  for (int transposed = 0; transposed < 8; ++transposed)
    check({1, 2}, 37, 21, 19, getOrders(transposed), 3, 1);
}

TEST_P(MatmulTest, HandlesSizesOfOne) {
  for (int transposed = 0; transposed < 8; ++transposed)
    for (int ones = 1; ones < 8; ++ones)
      check({1, 1}, ones & 1 ? 1 : 5, ones & 2 ? 1 : 9, ones & 4 ? 1 : 7, getOrders(transposed),
            (transposed + ones) % 2, 1);
}

TEST_P(MatmulTest, HandlesBroadcastAndInterleavedBatches) {
  check({2, 3}, 5, 7, 9, {{{0, 2, 1, 3}, {1, 3, 2}, {2, 0, 1, 3}}}, 1, 2);
}

TEST_P(MatmulTest, CrossesBlocks) {
  check({1, 1}, 1030, 70, 530, getOrders(0), 1, 1);
  check({1, 1}, 70, 1030, 530, getOrders(7), 1, 1);
}

TEST_P(MatmulTest, LeavesOutWhatTheMaskHides) {
  for (auto side : {proto::Matmul::M, proto::Matmul::N, proto::Matmul::K}) {
    for (int transposed = 0; transposed < 8; ++transposed)
      checkMasked(
          {9, 7, 5}, side, [](int64_t i) { return i % 3 != 1; }, transposed, transposed % 3 == 0);
    for (bool accumulates : {false, true}) {
      checkMasked({4, 3, 5}, side, [](int64_t) { return false; }, 0, accumulates);
      checkMasked({4, 3, 5}, side, [](int64_t i) { return i > 0; }, 2, accumulates);
    }
    std::array<int64_t, 3> sizes{18, 19, 5};
    sizes[side] = 1500;
    checkMasked(sizes, side, [](int64_t i) { return i < 700 || i % 7 != 0; }, 1, true);
  }
}

TEST_P(MatmulTest, DividesAmongThreads) {
  check({1, 1}, 203, 60, 90, getOrders(1), 2, 3);
  check({1, 2}, 50, 301, 90, getOrders(6), 2, 3);
}

INSTANTIATE_TEST_SUITE_P(, MatmulTest,
                         testing::Values(proto::F32, proto::F64, proto::F16, proto::BF16),
                         [](const auto &info) { return std::string(getName(info.param)); });

} // namespace
} // namespace autopar::test
