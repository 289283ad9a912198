// One row of any result takes time that is linear in the sequence, so the host can check a sample
// of rows at any size, and the GPU needs no memory for a second way to compute attention.

#include "Trial.h"

#include "TrialOperands.h"
#include "autopar/Support/Error.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace autopar::cudnn {
namespace {

using Reals = std::vector<double>;

class Trial {
public:
  Trial(const FusedAttentionCall &op, const TrialOperands &operands)
      : op(op), operands(operands), repeats(op.heads / op.keyHeads) {}

  void check() const {
    for (const Row &row : sample(Query)) {
      if (op.isGradient)
        checkQueryGradient(row);
      else
        checkOutput(row);
    }
    if (op.isGradient)
      for (const Row &row : sample(Key))
        checkKeyGradients(row);
  }

private:
  using enum FusedAttentionCall::Operand;
  using Operand = FusedAttentionCall::Operand;

  static constexpr size_t sampledRows = 32;
  /// The tolerance, relative to a row's largest element. It allows a few roundings to bf16; a wrong
  /// mask, scale or stride is off by far more.
  static constexpr double tolerance = 1.0 / 32;

  /// The rows at the corners, and random ones.
  std::vector<Row> sample(Operand operand) const {
    auto [batch, heads, positions, width] = op[operand].shape;
    std::vector<Row> rows{{0, 0, 0},
                          {0, 0, positions - 1},
                          {batch - 1, heads - 1, 0},
                          {batch - 1, heads - 1, positions - 1}};
    std::minstd_rand random;
    auto draw = [&](int64_t size) { return static_cast<int64_t>(random()) % size; };
    while (rows.size() < sampledRows)
      rows.push_back({draw(batch), draw(heads), draw(positions)});
    return rows;
  }

  Row getKeyRow(const Row &query, int64_t key) const {
    return {query.sample, query.head / repeats, key};
  }

  double dot(Operand lhs, const Row &lhsRow, Operand rhs, const Row &rhsRow) const {
    const float *first = operands.getInput(lhs, lhsRow);
    return std::transform_reduce(first, first + op[lhs].shape[3], operands.getInput(rhs, rhsRow),
                                 0.0F);
  }

  void addRow(Reals &sum, double factor, Operand operand, const Row &row) const {
    const float *terms = operands.getInput(operand, row);
    for (size_t i = 0; factor != 0 && i < sum.size(); ++i)
      sum[i] += factor * terms[i];
  }

  /// The exponential of a score, less a shift.
  double weigh(const Row &query, int64_t key, double shift) const {
    int64_t distance = query.position - key;
    if (op.isCausal && (distance < 0 || (op.window > 0 && distance >= op.window)))
      return 0;
    double bias = op[Bias] ? *operands.getInput(Bias, query, key) : 0;
    return std::exp(op.scale * dot(Query, query, Key, getKeyRow(query, key)) + bias - shift);
  }

  double getDropoutFactor(const Row &query, int64_t key) const {
    return op[Kept] ? *operands.getInput(Kept, query, key) * op.keepScale : 1;
  }

  /// A probability after dropout, and the gradient of its score.
  std::pair<double, double> differentiate(const Row &query, int64_t key) const {
    double p = weigh(query, key, *operands.getInput(LogSumExp, query));
    if (p == 0)
      return {};
    double factor = getDropoutFactor(query, key);
    return {p * factor, p * (factor * dot(OutputGradient, query, Value, getKeyRow(query, key)) -
                             dot(OutputGradient, query, Output, query))};
  }

  void checkOutput(const Row &query) const {
    Reals output(op.valueWidth);
    double sum = 0;
    for (int64_t key = 0; key < op.keys; ++key) {
      double weight = weigh(query, key, 0);
      sum += weight;
      addRow(output, weight * getDropoutFactor(query, key), Value, getKeyRow(query, key));
    }
    // The results are undefined for a row that attends to nothing.
    if (sum == 0)
      return;
    for (double &element : output)
      element /= sum;
    compare(Output, query, output, "output");
    compare(LogSumExp, query, {std::log(sum)}, "log-sum-exp", 1);
  }

  void checkQueryGradient(const Row &query) const {
    Reals ofQuery(op.keyWidth), ofScores;
    for (int64_t key = 0; key < op.keys; ++key) {
      ofScores.push_back(differentiate(query, key).second);
      addRow(ofQuery, ofScores.back() * op.scale, Key, getKeyRow(query, key));
    }
    compare(QueryGradient, query, ofQuery, "query's gradient");
    if (op[BiasGradient])
      compare(BiasGradient, query, ofScores, "bias's gradient");
  }

  void checkKeyGradients(const Row &key) const {
    Reals ofKey(op.keyWidth), ofValue(op.valueWidth);
    for (int64_t head = key.head * repeats; head < (key.head + 1) * repeats; ++head) {
      for (Row query{key.sample, head, 0}; query.position < op.queries; ++query.position) {
        auto [p, ofScore] = differentiate(query, key.position);
        addRow(ofKey, ofScore * op.scale, Query, query);
        addRow(ofValue, p, OutputGradient, query);
      }
    }
    compare(KeyGradient, key, ofKey, "key's gradient");
    compare(ValueGradient, key, ofValue, "value's gradient");
  }

  /// A row counts as at least `largest`, since f16 has few bits near 0.
  void compare(Operand operand, const Row &row, const Reals &expected, const std::string &name,
               double largest = 1e-3) const {
    for (double element : expected)
      largest = std::max(largest, std::abs(element));
    auto isClose = [&](double a, double b) { return std::abs(a - b) <= tolerance * largest; };
    if (!std::ranges::equal(operands.downloadOutput(operand, row), expected, isClose))
      throw Error("cuDNN gets the " + name + " wrong");
  }

  const FusedAttentionCall &op;
  const TrialOperands &operands;
  int64_t repeats;
};

} // namespace

void runTrial(cuda::GpuContext &context, const FusedAttentionCall &op, Addresses addresses,
              FunctionRef<void(const Addresses &)> run) {
  if (std::max(op.keyWidth, op.valueWidth) > TrialOperands::longestRun)
    throw Error("cuDNN takes no head dimension above 256");
  TrialOperands operands(context, op, addresses);
  try {
    run(operands.getAddresses());
    Trial(op, operands).check();
  } catch (const Error &) {
    operands.zero();
    throw;
  }
  operands.zero();
}

} // namespace autopar::cudnn
