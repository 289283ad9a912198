#include "DeviceHarness.h"
#include "autopar/Core/Executable.h"
#include "autopar/Runtime/Device/Cpu/Vectorize.h"

#include <cstring>
#include <map>
#include <numeric>

namespace autopar::test {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

struct Case {
  int64_t batch = 2, heads = 2, queries = 7, keys = 11, keyWidth = 5, valueWidth = 3;
  /// Whether a query attends to a key. Without it the attention has no mask.
  std::function<bool(int64_t, int64_t)> attends;
  double dropout = 0;
  /// The dimensions that the bias has, from major to minor.
  std::optional<std::vector<int>> biasOrder;
  /// A query whose bias is -inf for every key.
  int64_t hopelessQuery = -1;
  double scale = 0.7;
  int numThreads = 1;
  /// The query heads for each key head.
  int64_t group = 1;
  /// If not 0, the op is told that the mask is causal, within this window.
  int64_t window = 0;
  int64_t taskKeys = 0;
};

/// Runs both forms of an attention, and compares them with its definition in f64.
class Comparison {
public:
  Comparison(proto::DType dtype, const Case &c) : c(c), harness(dtype, c.numThreads) {
    op.set_dtype(dtype);
    op.set_batch(c.batch);
    op.set_heads(c.heads);
    op.set_key_heads(c.heads / c.group);
    op.set_is_causal(c.window > 0);
    op.set_window(c.window);
    op.set_queries(c.queries);
    op.set_keys(c.keys);
    op.set_key_width(c.keyWidth);
    op.set_value_width(c.valueWidth);
    op.set_scale(c.scale);
    op.set_keep_scale(1 / (1 - c.dropout));
    Shape query{c.batch, c.heads, c.queries, c.keyWidth};
    Shape key{c.batch, c.heads / c.group, c.keys, c.keyWidth};
    Shape value{c.batch, c.heads / c.group, c.keys, c.valueWidth};
    Shape output{c.batch, c.heads, c.queries, c.valueWidth};
    Shape scores{c.batch, c.heads, c.queries, c.keys};
    *op.mutable_query() = harness.makeRandomView(query, {0, 2, 1, 3}, 1);
    *op.mutable_key() = harness.makeRandomView(key, {0, 2, 3});
    *op.mutable_value() = harness.makeRandomView(value, {0, 1, 2, 3}, 2);
    *op.mutable_output() = harness.makeView(output, {0, 2, 1, 3});
    *op.mutable_log_sum_exp() = harness.allocate(c.batch * c.heads * c.queries * 8);
    if (c.biasOrder)
      *op.mutable_bias() = harness.makeRandomView(scores, *c.biasOrder);
    for (int64_t k = 0; k < c.keys && c.hopelessQuery >= 0; ++k)
      harness.set(op.bias(), {0, 0, c.hopelessQuery, k}, -infinity);
    addMask();
    harness.run(instruction);

    *op.mutable_output_gradient() = harness.makeRandomView(output, {1, 0, 2, 3});
    *op.mutable_query_gradient() = harness.makeView(query, {0, 1, 2, 3});
    *op.mutable_key_gradient() = harness.makeView(key, {0, 2, 1, 3}, 1);
    *op.mutable_value_gradient() = harness.makeView(value, {2, 0, 1, 3});
    if (c.biasOrder)
      *op.mutable_bias_gradient() = harness.makeView(scores, *c.biasOrder);
    harness.run(instruction);
  }

  void check() {
    for (int64_t b = 0; b < c.batch; ++b)
      for (int64_t h = 0; h < c.heads; ++h)
        for (int64_t q = 0; q < c.queries; ++q)
          addRow(b, h, q);
    for (const auto &[view, elements] : expected) {
      double largest = 1;
      for (const auto &[index, value] : elements)
        largest = std::max(largest, std::abs(value));
      double error = (harness.getEpsilon() > 1e-6 ? 2 : 32) * harness.getEpsilon() * largest;
      for (const auto &[i, value] : elements)
        ASSERT_NEAR(harness.get(*view, {i[0], i[1], i[2], i[3]}), value, error)
            << testing::PrintToString(i) << " of " << view->ShortDebugString();
    }
  }

  std::string getBiasGradientBytes() const {
    const proto::Buffer &buffer = op.bias_gradient().buffer();
    return {reinterpret_cast<const char *>(harness.getAddress(buffer)),
            static_cast<size_t>(buffer.bytes())};
  }

private:
  using Index = std::array<int64_t, 4>;

  void addMask() {
    mask.assign(c.batch * c.heads * c.queries * c.keys, 3);
    if (!c.attends)
      return;
    std::bernoulli_distribution isKept(1 - c.dropout);
    for (int64_t i = 0; i < std::ssize(mask); ++i)
      mask[i] = (c.attends(i / c.keys % c.queries, i % c.keys) ? 1 : 0) |
                (isKept(harness.random) ? 2 : 0);
    // Without dropout, the first rows are the mask of every head.
    op.set_mask_is_shared(c.group > 1 && c.dropout == 0);
    op.set_mask_task_keys(c.taskKeys);
    int64_t each = c.taskKeys > 0 ? c.taskKeys : c.keys;
    proto::Buffer keys = harness.allocate(sizeof(each));
    proto::Buffer table = harness.allocate(std::ssize(mask));
    std::memcpy(harness.getAddress(keys), &each, sizeof(each));
    std::memcpy(harness.getAddress(table), mask.data(), mask.size());
    *op.mutable_mask() = makeLaunch(CopyMask, {keys, table}, std::ssize(mask) / each);
  }

  void add(const proto::View &view, Index index, double value) {
    for (int dim = 0; dim < 4; ++dim)
      index[dim] = view.strides(dim) == 0 ? 0 : index[dim];
    expected[&view][index] += value;
  }

  /// Checks the row's log-sum-exp on the way.
  std::vector<double> getProbabilities(int64_t b, int64_t h, int64_t q, int64_t row) const {
    std::vector<double> p(c.keys);
    for (int64_t k = 0; k < c.keys; ++k) {
      double score = op.has_bias() ? harness.get(op.bias(), {b, h, q, k}) : 0;
      for (int64_t i = 0; i < c.keyWidth; ++i)
        score += c.scale * harness.get(op.query(), {b, h, q, i}) *
                 harness.get(op.key(), {b, h / c.group, k, i});
      p[k] = (mask[row * c.keys + k] & 1) != 0 ? std::exp(score) : 0;
    }
    double sum = std::accumulate(p.begin(), p.end(), 0.0);
    for (double &term : p)
      term = sum == 0 ? 0 : term / sum;
    const void *stored = harness.getAddress(op.log_sum_exp());
    double actual = op.dtype() == proto::F64 ? static_cast<const double *>(stored)[row]
                                             : static_cast<const float *>(stored)[row];
    if (sum == 0)
      EXPECT_EQ(actual, -infinity);
    else
      EXPECT_NEAR(actual, std::log(sum), 64 * std::min(harness.getEpsilon(), 0x1p-23));
    return p;
  }

  void addRow(int64_t b, int64_t h, int64_t q) {
    int64_t row = (b * c.heads + h) * c.queries + q;
    std::vector<double> p = getProbabilities(b, h, q, row);
    std::vector<double> gradient(c.keys);
    for (int64_t k = 0; k < c.keys; ++k) {
      double keep = (mask[row * c.keys + k] & 2) != 0 ? op.keep_scale() : 0;
      for (int64_t i = 0; i < c.valueWidth; ++i) {
        double value = harness.get(op.value(), {b, h / c.group, k, i});
        double incoming = harness.get(op.output_gradient(), {b, h, q, i});
        add(op.output(), {b, h, q, i}, p[k] * keep * value);
        add(op.value_gradient(), {b, h / c.group, k, i}, p[k] * keep * incoming);
        gradient[k] += keep * incoming * value;
      }
    }
    double mean = std::inner_product(p.begin(), p.end(), gradient.begin(), 0.0);
    for (int64_t k = 0; k < c.keys; ++k) {
      double ofScore = p[k] * (gradient[k] - mean);
      if (op.has_bias())
        add(op.bias_gradient(), {b, h, q, k}, ofScore);
      for (int64_t i = 0; i < c.keyWidth; ++i) {
        add(op.query_gradient(), {b, h, q, i},
            c.scale * ofScore * harness.get(op.key(), {b, h / c.group, k, i}));
        add(op.key_gradient(), {b, h / c.group, k, i},
            c.scale * ofScore * harness.get(op.query(), {b, h, q, i}));
      }
    }
  }

  Case c;
  DeviceHarness harness;
  proto::Instruction instruction;
  proto::Attention &op = *instruction.mutable_attention();
  std::vector<uint8_t> mask;
  std::map<const proto::View *, std::map<Index, double>> expected;
};

bool isCausal(int64_t query, int64_t key) { return key <= query; }

class AttentionTest : public testing::TestWithParam<proto::DType> {
protected:
  void check(const Case &c) { Comparison(GetParam(), c).check(); }
};

TEST_P(AttentionTest, AttendsToEverythingWithoutAMask) {
  check({});
  check({.batch = 1, .heads = 1, .queries = 3, .keys = 600, .keyWidth = 19, .valueWidth = 33});
}

TEST_P(AttentionTest, HandlesSizesOfOne) {
  check({.batch = 1, .heads = 1, .queries = 1, .keys = 1, .keyWidth = 1, .valueWidth = 1});
  check({.queries = 65, .keys = 1, .keyWidth = 1});
  check({.queries = 1, .keys = 257, .valueWidth = 1});
}

TEST_P(AttentionTest, FollowsACausalMask) {
  check({.batch = 1, .queries = 135, .keys = 135, .attends = isCausal, .numThreads = 2});
}

TEST_P(AttentionTest, SharesKeysAmongHeads) {
  for (int numThreads : {1, 3, 6})
    check(
        {.batch = 1, .heads = 6, .queries = 67, .keys = 13, .numThreads = numThreads, .group = 6});
  check({.heads = 4, .attends = isCausal, .group = 2});
  check({.heads = 4, .attends = isCausal, .dropout = 0.3, .group = 2});
}

TEST_P(AttentionTest, ComputesOnlyTheMaskWithinAWindow) {
  auto attends = [](int64_t query, int64_t key) {
    return key <= query && key > query - 21 && key % 5 != 0;
  };
  check({.batch = 1,
         .queries = 150,
         .keys = 150,
         .keyWidth = 2,
         .valueWidth = 1,
         .attends = attends,
         .group = 2,
         .window = 21,
         .taskKeys = 25});
}

TEST_P(AttentionTest, SkipsGapsAndRescalesLaterRuns) {
  auto attends = [](int64_t query, int64_t key) {
    return key >= 400 + query || (query % 2 == 0 && key >= 40 && key < 100);
  };
  check({.batch = 1, .queries = 9, .keys = 700, .attends = attends, .scale = 2});
}

TEST_P(AttentionTest, GivesZeroWhereNothingIsAttended) {
  check({.queries = 70,
         .attends = [](int64_t query, int64_t) { return query % 3 == 1 && query < 60; }});
  check({.biasOrder = {{2, 3}}, .hopelessQuery = 2});
}

TEST_P(AttentionTest, AppliesDropoutAfterTheSoftmax) {
  check({.queries = 40, .keys = 70, .attends = isCausal, .dropout = 0.3});
  check({.keys = 300, .attends = [](int64_t, int64_t) { return true; }, .dropout = 0.5});
}

TEST_P(AttentionTest, SumsTheBiasGradientAlongEveryBroadcast) {
  for (int dims = 0; dims < 16; ++dims) {
    std::vector<int> order;
    for (int dim = 0; dim < 4; ++dim)
      if ((dims >> dim & 1) != 0)
        order.push_back(dim);
    SCOPED_TRACE(testing::PrintToString(order));
    check({.heads = 3, .attends = isCausal, .biasOrder = order, .numThreads = 3});
  }
  check({.heads = 1, .queries = 66, .keys = 260, .biasOrder = {{3, 2}}});
}

TEST_P(AttentionTest, DoesNotDependOnThreads) {
  Case serial{.batch = 5, .heads = 4, .queries = 40, .keys = 40, .biasOrder = {{1, 2, 3}}};
  Case shared = serial;
  shared.numThreads = 4;
  EXPECT_TRUE(Comparison(GetParam(), serial).getBiasGradientBytes() ==
              Comparison(GetParam(), shared).getBiasGradientBytes());
}

INSTANTIATE_TEST_SUITE_P(, AttentionTest,
                         testing::Values(proto::F32, proto::F64, proto::F16, proto::BF16),
                         [](const auto &info) { return std::string(getName(info.param)); });

TEST(Exponential, IsAccurateToTheLastBit) {
  for (int i = -869000; i < 10000; ++i) {
    float x = static_cast<float>(i) * 1e-4F;
    ASSERT_NEAR(exponential(x) / std::exp(double{x}), 1, 1.2e-7) << x;
  }
  EXPECT_EQ(exponential(0.0F), 1);
  EXPECT_EQ(exponential(-1e30F), 0);
  EXPECT_EQ(exponential(static_cast<float>(-infinity)), 0);
  EXPECT_TRUE(std::isnan(exponential(std::nanf(""))));
}

} // namespace
} // namespace autopar::test
