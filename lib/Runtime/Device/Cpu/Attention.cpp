#include "autopar/Executable/Blocking.h"
#include "autopar/Runtime/Device/Cpu/Operations.h"
#include "autopar/Runtime/Device/Cpu/Softmax.h"

#include <array>
#include <optional>

namespace autopar {
namespace {

constexpr int64_t stripRows = AttentionBlocking::stripRows;

/// One head of one sample. Its operands are copied into the workspace, which converts them and
/// keeps them in cache whatever their strides. The copy of the queries is multiplied by `scale`.
template <typename T>
class Head {
  using F = Wide<T>;

public:
  Head(const proto::Attention &op, const Bindings &bindings, const AttentionBlocking &blocking,
       const BoundKernel *maskKernel, std::byte *workspace, int64_t sample, int64_t head)
      : op(op), bindings(bindings), blocking(blocking), maskKernel(maskKernel),
        workspace(workspace), sample(sample), head(head),
        firstRow((sample * op.heads() + head) * op.queries()),
        logSumExp(reinterpret_cast<F *>(bindings.getAddress(op.log_sum_exp())) + firstRow) {}

  void runForward() {
    loadKeysAndValues();
    for (int64_t top = 0; top < op.queries(); top += stripRows)
      runForward({top, std::min(op.queries(), top + stripRows)});
  }

  /// Adds to `biasGradient` unless it is empty.
  void runGradient(const Matrix<F> &biasGradient) {
    loadKeysAndValues();
    keyGradients = getZeros(blocking.keyGradient, op.keys(), op.key_width());
    valueGradients = getZeros(blocking.valueGradient, op.keys(), op.value_width());
    for (int64_t top = 0; top < op.queries(); top += stripRows)
      runGradient({top, std::min(op.queries(), top + stripRows)}, biasGradient);
    convertRows(keyGradients, getRows(op.key_gradient(), {0, op.keys()}, op.key_width()));
    convertRows(valueGradients, getRows(op.value_gradient(), {0, op.keys()}, op.value_width()));
  }

  Matrix<T> getRows(const proto::View &view, Interval rows, int64_t width) const {
    T *data = reinterpret_cast<T *>(bindings.getAddress(view.buffer()));
    data += sample * view.strides(0) + head * view.strides(1) + rows.begin * view.strides(2);
    return {data, rows.size(), width, view.strides(2), view.strides(3)};
  }

private:
  Matrix<F> getTemporary(int64_t offset, int64_t rows, int64_t columns) const {
    return Matrix<F>::dense(workspace + offset, rows, columns);
  }

  Matrix<F> getZeros(int64_t offset, int64_t rows, int64_t columns) const {
    Matrix<F> zeros = getTemporary(offset, rows, columns);
    std::fill_n(zeros.data, rows * columns, 0);
    return zeros;
  }

  Matrix<F> load(const Matrix<T> &source, int64_t offset, double factor = 1) const {
    Matrix<F> copy = getTemporary(offset, source.rows, source.columns);
    convertRows(source, copy, static_cast<F>(factor));
    return copy;
  }

  void loadKeysAndValues() {
    keys = load(getRows(op.key(), {0, op.keys()}, op.key_width()), blocking.key);
    values = load(getRows(op.value(), {0, op.keys()}, op.value_width()), blocking.value);
  }

  StripMask computeMask(Interval strip) const {
    return {maskKernel,
            {firstRow + strip.begin, firstRow + strip.end},
            op.keys(),
            reinterpret_cast<void **>(workspace + blocking.maskArguments),
            reinterpret_cast<uint8_t *>(workspace + blocking.mask)};
  }

  static Matrix<F> sliceKeys(const Matrix<F> &matrix, const KeyRun &run) {
    return matrix.sliceRows(run.keys.begin, run.keys.size());
  }

  Matrix<F> computeScores(const Matrix<F> &queries, Interval strip, const StripMask &mask,
                          const KeyRun &run) const {
    Matrix<F> scores = getTemporary(blocking.scores, strip.size(), run.keys.size());
    multiply(queries, sliceKeys(keys, run).transposed(), scores, Write::Overwrite);
    if (op.has_bias())
      addInto(getRows(op.bias(), strip, op.keys()).sliceColumns(run.keys.begin, run.keys.size()),
              scores);
    if (run.masked.size() > 0)
      fillWhereUnset(scores, mask, run, run.masked, StripMask::attended, -infinity<F>);
    return scores;
  }

  static void applyDropout(const Matrix<F> &matrix, const StripMask &mask, const KeyRun &run) {
    if (run.hasDropped)
      fillWhereUnset<F>(matrix, mask, run, {0, run.keys.size()}, StripMask::kept, 0);
  }

  void runForward(Interval strip) {
    StripMask mask = computeMask(strip);
    Matrix<F> queries =
        load(getRows(op.query(), strip, op.key_width()), blocking.query, op.scale());
    Matrix<F> weighted = getZeros(blocking.output, strip.size(), op.value_width());
    std::array<F, stripRows> sums{};
    std::array<F, stripRows> maxima;
    maxima.fill(-infinity<F>);
    for (KeyRun run = mask.findRun(0); run.keys.size() > 0; run = mask.findRun(run.keys.end)) {
      Matrix<F> scores = computeScores(queries, strip, mask, run);
      accumulateSoftmax(scores, maxima.data(), sums.data(), weighted);
      applyDropout(scores, mask, run);
      multiply(scores, sliceKeys(values, run), weighted, Write::Accumulate);
    }
    Matrix<T> outputs = getRows(op.output(), strip, op.value_width());
    for (int64_t row = 0; row < strip.size(); ++row) {
      logSumExp[strip.begin + row] = maxima[row] + std::log(sums[row]);
      if (sums[row] == 0)
        std::fill_n(outputs.getRow(row), outputs.columns, T());
      else
        convertRows(weighted.sliceRows(row, 1), outputs.sliceRows(row, 1),
                    static_cast<F>(op.keep_scale()) / sums[row]);
    }
  }

  void runGradient(Interval strip, const Matrix<F> &biasGradient) {
    StripMask mask = computeMask(strip);
    Matrix<F> queries =
        load(getRows(op.query(), strip, op.key_width()), blocking.query, op.scale());
    Matrix<T> incoming = getRows(op.output_gradient(), strip, op.value_width());
    std::array<F, stripRows> expected;
    dotRows(incoming, getRows(op.output(), strip, op.value_width()), expected.data());
    Matrix<F> outputGradients = load(incoming, blocking.outputGradient, op.keep_scale());
    Matrix<F> queryGradients = getZeros(blocking.queryGradient, strip.size(), op.key_width());
    for (KeyRun run = mask.findRun(0); run.keys.size() > 0; run = mask.findRun(run.keys.end)) {
      Matrix<F> scores = computeScores(queries, strip, mask, run);
      Matrix<F> gradients = getTemporary(blocking.scoreGradient, scores.rows, scores.columns);
      multiply(outputGradients, sliceKeys(values, run).transposed(), gradients, Write::Overwrite);
      applyDropout(gradients, mask, run);
      differentiateSoftmax(scores, gradients, logSumExp + strip.begin, expected.data());
      applyDropout(scores, mask, run);
      multiply(scores.transposed(), outputGradients, sliceKeys(valueGradients, run),
               Write::Accumulate);
      multiply(gradients.transposed(), queries, sliceKeys(keyGradients, run), Write::Accumulate);
      multiply(gradients, sliceKeys(keys, run), queryGradients, Write::Accumulate);
      if (biasGradient.data != nullptr)
        addInto(gradients, biasGradient.sliceRows(strip.begin, strip.size())
                               .sliceColumns(run.keys.begin, run.keys.size()));
    }
    convertRows(queryGradients, getRows(op.query_gradient(), strip, op.key_width()),
                static_cast<F>(op.scale()));
  }

  const proto::Attention &op;
  const Bindings &bindings;
  const AttentionBlocking &blocking;
  const BoundKernel *maskKernel;
  std::byte *workspace;
  int64_t sample, head;
  /// The head's place in the mask and in log_sum_exp.
  int64_t firstRow;
  F *logSumExp;
  Matrix<F> keys, values, keyGradients, valueGradients;
};

/// A task is one head of one sample, or all those that add to the same part of the bias's gradient,
/// which it takes in order.
template <typename T>
class AttentionOperation {
  using F = Wide<T>;

public:
  AttentionOperation(const proto::Attention &op, const Bindings &bindings, Workers &workers)
      : op(op), bindings(bindings), workers(workers), blocking(op) {
    if (op.has_mask())
      maskKernel.emplace(op.mask(), bindings);
    if (op.has_bias_gradient()) {
      taskSamples = op.bias_gradient().strides(0) == 0 ? op.batch() : 1;
      taskHeads = op.bias_gradient().strides(1) == 0 ? op.heads() : 1;
    }
  }

  void operator()() const {
    int64_t tasksAcross = op.heads() / taskHeads;
    workers.share(op.batch() / taskSamples * tasksAcross, [&](int64_t task, int thread) {
      int64_t sample = task / tasksAcross;
      int64_t head = task % tasksAcross;
      std::byte *workspace = bindings.getWorkspace(thread);
      if (!op.has_output_gradient())
        getHead(sample, head, workspace).runForward();
      else if (!op.has_bias_gradient())
        getHead(sample, head, workspace).runGradient({});
      else
        runWithBiasGradient(sample, head, workspace);
    });
  }

private:
  Head<T> getHead(int64_t sample, int64_t head, std::byte *workspace) const {
    return {op, bindings, blocking, maskKernel ? &*maskKernel : nullptr, workspace, sample, head};
  }

  void runWithBiasGradient(int64_t sample, int64_t head, std::byte *workspace) const {
    Matrix<T> target =
        getHead(sample, head, workspace).getRows(op.bias_gradient(), {0, op.queries()}, op.keys());
    int64_t rows = target.rowStride == 0 ? 1 : target.rows;
    int64_t columns = target.columnStride == 0 ? 1 : target.columns;
    Matrix<F> sums;
    if constexpr (std::is_same_v<T, F>)
      sums = target;
    else
      sums = {reinterpret_cast<F *>(workspace + blocking.biasGradient), target.rows, target.columns,
              rows == 1 ? 0 : columns, columns == 1 ? 0 : 1};

    for (int64_t row = 0; row < rows; ++row)
      for (int64_t column = 0; column < columns; ++column)
        sums.at(row, column) = 0;
    for (int64_t i = 0; i < taskSamples; ++i)
      for (int64_t j = 0; j < taskHeads; ++j)
        getHead(sample + i, head + j, workspace).runGradient(sums);
    if constexpr (!std::is_same_v<T, F>)
      for (int64_t row = 0; row < rows; ++row)
        for (int64_t column = 0; column < columns; ++column)
          target.at(row, column) = T(sums.at(row, column));
  }

  const proto::Attention &op;
  const Bindings &bindings;
  Workers &workers;
  AttentionBlocking blocking;
  std::optional<BoundKernel> maskKernel;
  int64_t taskSamples = 1, taskHeads = 1;
};

} // namespace

std::function<void()> prepareAttention(const proto::Attention &attention, const Bindings &bindings,
                                       Workers &workers) {
  if (attention.dtype() != proto::F64)
    loadMatmulLibrary();
  return instantiate<AttentionOperation>(attention.dtype(), attention, bindings, workers);
}

} // namespace autopar
