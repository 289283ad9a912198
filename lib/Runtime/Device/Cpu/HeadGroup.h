#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CPU_HEADGROUP_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CPU_HEADGROUP_H

#include "autopar/Executable/Blocking.h"
#include "autopar/Runtime/Device/Cpu/KernelLibrary.h"
#include "autopar/Runtime/Device/Cpu/Softmax.h"
#include "autopar/Runtime/Device/Device.h"

#include <ranges>

namespace autopar {

/// Attention for some heads of one sample that share their keys and values. T is the type of the
/// tensors, and E that of the matmuls' operands. The operands are copied into the workspace, which
/// converts them and keeps them in cache whatever their strides.
template <typename T, typename E>
class HeadGroup {
  using F = Wide<T>;
  /// A copy in the wide type is multiplied by its factor at once. One in bf16 would be rounded by
  /// that, and its matmuls take the factor instead.
  static constexpr bool isWide = std::is_same_v<E, F>;

public:
  HeadGroup(const proto::Attention &op, const Bindings &bindings, const AttentionBlocking &blocking,
            const BoundKernel *maskKernel, std::byte *workspace, int64_t sample, Interval heads)
      : op(op), bindings(bindings), blocking(blocking), maskKernel(maskKernel),
        workspace(workspace), sample(sample), heads(heads),
        keyHead(heads.begin / (op.heads() / op.key_heads())) {}

  void runForward() {
    forEachStack([&](const Stack &stack, const StripMask &mask) { runForward(stack, mask); });
  }

  /// Adds to `biasGradient` unless it is empty. Leaves the gradients of the keys and values in the
  /// workspace.
  void runGradient(const Matrix<F> &biasGradient) {
    for (const Matrix<F> &sums : {getKeyGradients(), getValueGradients()})
      std::fill_n(sums.data, sums.rows * sums.columns, 0);
    forEachStack(
        [&](const Stack &stack, const StripMask &mask) { runGradient(stack, mask, biasGradient); });
  }

  /// Adds those of other heads with the same keys.
  void addKeyGradients(const HeadGroup &other) const {
    addInto(other.getKeyGradients(), getKeyGradients());
    addInto(other.getValueGradients(), getValueGradients());
  }

  void storeKeyGradients() const {
    convertRows(getKeyGradients(), getKeyRows(op.key_gradient(), op.key_width()));
    convertRows(getValueGradients(), getKeyRows(op.value_gradient(), op.value_width()));
  }

  Matrix<T> getRows(const proto::View &view, int64_t head, Interval rows, int64_t width) const {
    T *data = reinterpret_cast<T *>(bindings.getAddress(view.buffer()));
    data += sample * view.strides(0) + head * view.strides(1) + rows.begin * view.strides(2);
    return {data, rows.size(), width, view.strides(2), view.strides(3)};
  }

private:
  /// One strip of queries in each of some heads. Its matrices have the heads' rows one after
  /// another.
  struct Stack {
    Interval heads, queries;

    int64_t countRows() const { return heads.size() * queries.size(); }
    template <typename Element>
    Matrix<Element> ofHead(const Matrix<Element> &matrix, int64_t head) const {
      return matrix.sliceRows((head - heads.begin) * queries.size(), queries.size());
    }
    auto eachHead() const { return std::ranges::iota_view(heads.begin, heads.end); }
  };
  using PerRow = std::array<F, AttentionBlocking::mostRows>;

  template <typename Visit>
  void forEachStack(Visit visit) {
    keys = Matrix<E>::dense(workspace + blocking.key, op.keys(), op.key_width());
    values = Matrix<E>::dense(workspace + blocking.value, op.keys(), op.value_width());
    convertRows(getKeyRows(op.key(), op.key_width()), keys);
    convertRows(getKeyRows(op.value(), op.value_width()), values);
    for (int64_t top = 0; top < op.queries(); top += blocking.stripRows) {
      Interval strip{top, std::min(op.queries(), top + blocking.stripRows)};
      StripMask mask = computeMask(heads.begin, strip);
      for (int64_t head = heads.begin; head < heads.end; head += blocking.stackHeads) {
        if (head > heads.begin && !op.mask_is_shared())
          mask = computeMask(head, strip);
        visit(Stack{{head, std::min(heads.end, head + blocking.stackHeads)}, strip}, mask);
      }
    }
  }

  StripMask computeMask(int64_t head, Interval strip) const {
    int64_t first = (op.mask_is_shared() ? sample : sample * op.heads() + head) * op.queries();
    Interval visible{0, op.is_causal() ? strip.end : op.keys()};
    if (op.window() > 0)
      visible.begin = std::max<int64_t>(strip.begin - op.window() + 1, 0) /
                      AttentionBlocking::blockKeys * AttentionBlocking::blockKeys;
    return {op,
            maskKernel,
            {first + strip.begin, first + strip.end},
            visible,
            reinterpret_cast<void **>(workspace + blocking.maskArguments),
            reinterpret_cast<uint8_t *>(workspace + blocking.mask)};
  }

  Matrix<T> getKeyRows(const proto::View &view, int64_t width) const {
    return getRows(view, keyHead, {0, op.keys()}, width);
  }
  F *getLogSumExp(int64_t head, Interval strip) const {
    return reinterpret_cast<F *>(bindings.getAddress(op.log_sum_exp())) +
           (sample * op.heads() + head) * op.queries() + strip.begin;
  }
  Matrix<F> getTemporary(int64_t offset, int64_t rows, int64_t columns) const {
    return Matrix<F>::dense(workspace + offset, rows, columns);
  }
  Matrix<F> getKeyGradients() const {
    return getTemporary(blocking.keyGradient, op.keys(), op.key_width());
  }
  Matrix<F> getValueGradients() const {
    return getTemporary(blocking.valueGradient, op.keys(), op.value_width());
  }
  Matrix<F> getZeros(int64_t offset, int64_t rows, int64_t columns) const {
    Matrix<F> zeros = getTemporary(offset, rows, columns);
    std::fill_n(zeros.data, rows * columns, 0);
    return zeros;
  }
  template <typename Element>
  static Matrix<Element> sliceKeys(const Matrix<Element> &matrix, const KeyRun &run) {
    return matrix.sliceRows(run.keys.begin, run.keys.size());
  }

  Matrix<E> load(const proto::View &view, const Stack &stack, int64_t width, int64_t offset,
                 double factor) const {
    auto copy = Matrix<E>::dense(workspace + offset, stack.countRows(), width);
    for (int64_t head : stack.eachHead())
      convertRows(getRows(view, head, stack.queries, width), stack.ofHead(copy, head),
                  static_cast<F>(isWide ? factor : 1));
    return copy;
  }

  /// `factor` is that with which one of the operands was loaded.
  static void multiplyLoaded(const Matrix<E> &lhs, const Matrix<E> &rhs, const Matrix<F> &result,
                             Write write, double factor = 1) {
    if constexpr (isWide)
      multiply(lhs, rhs, result, write);
    else
      multiply(lhs, rhs, result, write, static_cast<float>(factor));
  }

  /// A matrix of scores as an operand. It is valid until the next.
  Matrix<E> asOperand(const Matrix<F> &scores) const {
    if constexpr (isWide)
      return scores;
    else
      return copyDensely(scores, reinterpret_cast<E *>(workspace + blocking.rounded));
  }

  Matrix<F> computeScores(const Matrix<E> &queries, const Stack &stack, const StripMask &mask,
                          const KeyRun &run) const {
    Matrix<F> scores = getTemporary(blocking.scores, queries.rows, run.keys.size());
    multiplyLoaded(queries, sliceKeys(keys, run).transposed(), scores, Write::Overwrite,
                   op.scale());
    if (op.has_bias())
      for (int64_t head : stack.eachHead())
        addInto(getRows(op.bias(), head, stack.queries, op.keys())
                    .sliceColumns(run.keys.begin, run.keys.size()),
                stack.ofHead(scores, head));
    if (run.masked.size() > 0)
      fillWhereUnset(scores, mask, run, run.masked, StripMask::attended, -infinity<F>);
    return scores;
  }

  static void applyDropout(const Matrix<F> &matrix, const StripMask &mask, const KeyRun &run) {
    if (run.hasDropped)
      fillWhereUnset<F>(matrix, mask, run, {0, run.keys.size()}, StripMask::kept, 0);
  }

  void runForward(const Stack &stack, const StripMask &mask) const {
    Matrix<E> queries = load(op.query(), stack, op.key_width(), blocking.query, op.scale());
    Matrix<F> weighted = getZeros(blocking.output, queries.rows, op.value_width());
    PerRow sums{}, maxima;
    maxima.fill(-infinity<F>);
    for (KeyRun run = mask.findRun(0); run.keys.size() > 0; run = mask.findRun(run.keys.end)) {
      Matrix<F> scores = computeScores(queries, stack, mask, run);
      accumulateSoftmax(scores, maxima.data(), sums.data(), weighted);
      applyDropout(scores, mask, run);
      multiplyLoaded(asOperand(scores), sliceKeys(values, run), weighted, Write::Accumulate);
    }

    for (int64_t row = 0; int64_t head : stack.eachHead()) {
      Matrix<T> outputs = getRows(op.output(), head, stack.queries, op.value_width());
      F *logSumExp = getLogSumExp(head, stack.queries);
      for (int64_t query = 0; query < outputs.rows; ++query, ++row) {
        logSumExp[query] = maxima[row] + std::log(sums[row]);
        if (sums[row] == 0)
          std::fill_n(outputs.getRow(query), outputs.columns, T());
        else
          convertRows(weighted.sliceRows(row, 1), outputs.sliceRows(query, 1),
                      static_cast<F>(op.keep_scale()) / sums[row]);
      }
    }
  }

  void runGradient(const Stack &stack, const StripMask &mask, const Matrix<F> &biasGradient) const {
    Interval strip = stack.queries;
    Matrix<E> queries = load(op.query(), stack, op.key_width(), blocking.query, op.scale());
    Matrix<E> outputGradients = load(op.output_gradient(), stack, op.value_width(),
                                     blocking.outputGradient, op.keep_scale());
    PerRow expected, logSumExp;
    for (int64_t head : stack.eachHead()) {
      int64_t row = (head - stack.heads.begin) * strip.size();
      dotRows(getRows(op.output_gradient(), head, strip, op.value_width()),
              getRows(op.output(), head, strip, op.value_width()), &expected[row]);
      std::copy_n(getLogSumExp(head, strip), strip.size(), &logSumExp[row]);
    }

    Matrix<F> queryGradients = getZeros(blocking.queryGradient, queries.rows, op.key_width());
    for (KeyRun run = mask.findRun(0); run.keys.size() > 0; run = mask.findRun(run.keys.end)) {
      Matrix<F> scores = computeScores(queries, stack, mask, run);
      Matrix<F> gradients = getTemporary(blocking.scoreGradient, scores.rows, scores.columns);
      multiplyLoaded(outputGradients, sliceKeys(values, run).transposed(), gradients,
                     Write::Overwrite, op.keep_scale());
      applyDropout(gradients, mask, run);
      differentiateSoftmax(scores, gradients, logSumExp.data(), expected.data());
      applyDropout(scores, mask, run);

      multiplyLoaded(asOperand(scores).transposed(), outputGradients,
                     sliceKeys(getValueGradients(), run), Write::Accumulate, op.keep_scale());
      Matrix<E> ofScores = asOperand(gradients);
      multiplyLoaded(ofScores.transposed(), queries, sliceKeys(getKeyGradients(), run),
                     Write::Accumulate, op.scale());
      multiplyLoaded(ofScores, sliceKeys(keys, run), queryGradients, Write::Accumulate);
      if (biasGradient.data != nullptr)
        addInto(gradients, biasGradient.sliceRows(strip.begin, strip.size())
                               .sliceColumns(run.keys.begin, run.keys.size()));
    }
    for (int64_t head : stack.eachHead())
      convertRows(stack.ofHead(queryGradients, head),
                  getRows(op.query_gradient(), head, strip, op.key_width()),
                  static_cast<F>(op.scale()));
  }

  const proto::Attention &op;
  const Bindings &bindings;
  const AttentionBlocking &blocking;
  const BoundKernel *maskKernel;
  std::byte *workspace;
  int64_t sample;
  Interval heads;
  int64_t keyHead;
  Matrix<E> keys, values;
};

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CPU_HEADGROUP_H
