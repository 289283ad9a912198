#include "HeadGroup.h"
#include "autopar/Runtime/Device/Cpu/Operations.h"
#include "autopar/Support/Host.h"

#include <optional>

namespace autopar {

namespace {

/// A task is the heads of one sample that share their keys, or a part of them if threads would
/// idle. Where a bias has a gradient, it is all heads that add to the same part of that, in order.
template <typename T, typename E = Wide<T>>
class AttentionOperation {
  using F = Wide<T>;

public:
  AttentionOperation(const proto::Attention &op, const Bindings &bindings, Workers &workers)
      : op(op), bindings(bindings), workers(workers), blocking(op) {
    if (op.has_mask())
      maskKernel.emplace(op.mask(), bindings);
    int64_t groups = op.batch() * op.key_heads(), size = op.heads() / op.key_heads();
    for (int64_t count = 2; count <= size && groups * count <= workers.getNumSharers(); ++count)
      if (size % count == 0)
        parts = count;
  }

  void operator()() const {
    if (op.has_bias_gradient())
      return runWithBiasGradient();
    int64_t groups = op.batch() * op.key_heads();
    // The parts of a group are so few that each has a workspace, in which its sums stay.
    workers.share(groups * parts, [&](int64_t task, int thread) {
      HeadGroup<T, E> heads = getTask(task, parts > 1 ? task : thread);
      if (!op.has_output_gradient())
        return heads.runForward();
      heads.runGradient({});
      if (parts == 1)
        heads.storeKeyGradients();
    });
    if (op.has_output_gradient() && parts > 1)
      workers.share(groups, [&](int64_t group, int) {
        HeadGroup<T, E> first = getTask(group * parts, group * parts);
        for (int64_t task = group * parts + 1; task < (group + 1) * parts; ++task)
          first.addKeyGradients(getTask(task, task));
        first.storeKeyGradients();
      });
  }

private:
  HeadGroup<T, E> getTask(int64_t task, int64_t workspace) const {
    int64_t across = op.key_heads() * parts, size = op.heads() / across;
    return {op,
            bindings,
            blocking,
            maskKernel ? &*maskKernel : nullptr,
            bindings.getWorkspace(static_cast<int>(workspace)),
            task / across,
            {task % across * size, (task % across + 1) * size}};
  }

  /// Each head has keys of its own here.
  void runWithBiasGradient() const {
    int64_t samples = op.bias_gradient().strides(0) == 0 ? op.batch() : 1;
    int64_t heads = op.bias_gradient().strides(1) == 0 ? op.heads() : 1,
            across = op.heads() / heads;
    workers.share(op.batch() / samples * across, [&](int64_t task, int thread) {
      int64_t sample = task / across, head = task % across;
      auto getHead = [&](int64_t i, int64_t j) {
        return getTask((sample + i) * op.heads() + head + j, thread);
      };
      Matrix<T> target =
          getHead(0, 0).getRows(op.bias_gradient(), head, {0, op.queries()}, op.keys());
      int64_t rows = target.rowStride == 0 ? 1 : target.rows;
      int64_t columns = target.columnStride == 0 ? 1 : target.columns;
      Matrix<F> sums;
      if constexpr (std::is_same_v<T, F>)
        sums = target;
      else
        sums = {reinterpret_cast<F *>(bindings.getWorkspace(thread) + blocking.biasGradient),
                target.rows, target.columns, rows == 1 ? 0 : columns, columns == 1 ? 0 : 1};
      for (int64_t row = 0; row < rows; ++row)
        for (int64_t column = 0; column < columns; ++column)
          sums.at(row, column) = 0;

      for (int64_t i = 0; i < samples; ++i)
        for (int64_t j = 0; j < heads; ++j) {
          HeadGroup<T, E> one = getHead(i, j);
          one.runGradient(sums);
          one.storeKeyGradients();
        }

      if constexpr (!std::is_same_v<T, F>)
        for (int64_t row = 0; row < rows; ++row)
          for (int64_t column = 0; column < columns; ++column)
            target.at(row, column) = T(sums.at(row, column));
    });
  }

  const proto::Attention &op;
  const Bindings &bindings;
  Workers &workers;
  AttentionBlocking blocking;
  std::optional<BoundKernel> maskKernel;
  /// Into how many tasks the heads that share their keys are divided.
  int64_t parts = 1;
};

template <typename T>
using WideAttention = AttentionOperation<T>;

} // namespace

std::function<void()> prepareAttention(const proto::Attention &attention, const Bindings &bindings,
                                       Workers &workers) {
  if (attention.dtype() != proto::F64)
    loadMatmulLibrary();
  if (attention.dtype() == proto::BF16 && multipliesBf16())
    return AttentionOperation<BFloat16, BFloat16>(attention, bindings, workers);
  return instantiate<WideAttention>(attention.dtype(), attention, bindings, workers);
}

} // namespace autopar
