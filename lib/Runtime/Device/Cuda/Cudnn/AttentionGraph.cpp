// cuDNN recognises attention by the pattern of its operations, so these graphs have the operations
// that NVIDIA's own front end gives them, in its order, down to a multiplication by 1.

#include "AttentionGraph.h"

#include "autopar/Support/Error.h"

#include <limits>

namespace autopar::cudnn {
namespace {

class Formulas {
public:
  Formulas(Graph &graph, const FusedAttentionCall &op)
      : graph(graph), op(op), type(getCudnnType(op.dtype)) {}

  void addForward() {
    Tensor query = get(Query), keyT = getTransposed(Key);
    Tensor scores = hideOutsideBand(score(query, keyT, graph.constant(op.scale)));
    Tensor largest = graph.reduce(CUDNN_REDUCE_TENSOR_MAX, scores, makeRows());
    Tensor powers =
        graph.apply(CUDNN_POINTWISE_EXP, {graph.apply(CUDNN_POINTWISE_SUB, {scores, largest})});
    Tensor sum = graph.reduce(CUDNN_REDUCE_TENSOR_ADD, powers, makeRows());
    Tensor logarithm = graph.apply(CUDNN_POINTWISE_LOG, {sum});
    graph.apply(CUDNN_POINTWISE_ADD, {largest, logarithm}, get(LogSumExp));
    Tensor p = graph.apply(CUDNN_POINTWISE_DIV, {powers, sum},
                           makeScores(op[Kept] ? CUDNN_DATA_FLOAT : type));
    if (op[Kept]) {
      p = times(p, graph.constant(op.keepScale));
      p = graph.apply(CUDNN_POINTWISE_MUL, {p, get(Kept)}, makeScores(type));
    }
    graph.multiply(p, get(Value), get(Output));
  }

  /// Under dropout the rows' sums are divided by its scale, so that it can be applied last.
  void addGradient() {
    Tensor query = get(Query), keyT = getTransposed(Key), valueT = getTransposed(Value);
    Tensor dOutput = get(OutputGradient), scale = graph.constant(op.scale);
    Tensor kept = op[Kept] ? get(Kept) : Tensor();
    Tensor keepScale = op[Kept] ? graph.constant(op.keepScale) : Tensor();
    Tensor rowSums = graph.reduce(CUDNN_REDUCE_TENSOR_ADD, times(dOutput, get(Output)), makeRows());
    rowSums =
        graph.apply(CUDNN_POINTWISE_MUL, {rowSums, graph.constant(op[Kept] ? 1 / op.keepScale : 1)},
                    graph.reserveFloats(rowSums.shape));

    Tensor scores = graph.apply(CUDNN_POINTWISE_SUB, {score(query, keyT, scale), get(LogSumExp)});
    Tensor p = graph.apply(CUDNN_POINTWISE_EXP, {hideOutsideBand(scores)});
    sumQueries(op[Kept] ? times(times(p, kept), keepScale) : p, dOutput, ValueGradient);

    Tensor dScores = graph.multiply(dOutput, valueT, makeScores(CUDNN_DATA_FLOAT));
    dScores = op[Kept] ? times(dScores, kept) : dScores;
    dScores = times(graph.apply(CUDNN_POINTWISE_SUB, {dScores, rowSums}), p);
    dScores = op[Kept] ? times(dScores, keepScale) : dScores;
    if (op[BiasGradient])
      graph.reduce(CUDNN_REDUCE_TENSOR_ADD, dScores, get(BiasGradient));
    dScores = times(dScores, scale);
    sumQueries(dScores, query, KeyGradient);

    // For a bias's gradient cuDNN stores that of the scores, and then needs no sum in f32.
    Tensor key = graph.transposed(keyT, CUDNN_DATA_FLOAT);
    if (op[BiasGradient])
      graph.multiply(dScores, key, get(QueryGradient));
    else
      graph.apply(CUDNN_POINTWISE_IDENTITY,
                  {graph.multiply(dScores, key, graph.reserveFloats(query.shape))},
                  get(QueryGradient));
  }

private:
  using enum FusedAttentionCall::Operand;
  using Operand = FusedAttentionCall::Operand;

  Tensor get(Operand operand) {
    return graph.memory(operand, getCudnnType(op[operand].dtype), op[operand].shape,
                        op[operand].strides);
  }
  Tensor getTransposed(Operand operand) {
    return graph.memory(operand, type, transpose(op[operand].shape),
                        transpose(op[operand].strides));
  }
  Tensor makeScores(cudnnDataType_t element) {
    return graph.temporary(element, {op.batch, op.heads, op.queries, op.keys});
  }
  Tensor makeRows() { return graph.temporary(CUDNN_DATA_FLOAT, op[LogSumExp].shape); }
  Tensor times(const Tensor &x, const Tensor &y) {
    return graph.apply(CUDNN_POINTWISE_MUL, {x, y});
  }

  Tensor score(const Tensor &query, const Tensor &keyT, const Tensor &scale) {
    Tensor scores = times(graph.multiply(query, keyT, makeScores(CUDNN_DATA_FLOAT)), scale);
    return op[Bias] ? graph.apply(CUDNN_POINTWISE_ADD, {scores, get(Bias)}) : scores;
  }

  Tensor hideOutsideBand(Tensor scores) {
    auto hideUnless = [&](cudnnPointwiseMode_t comparison, const Tensor &lhs, const Tensor &rhs) {
      Tensor attended = graph.apply(comparison, {lhs, rhs}, makeScores(CUDNN_DATA_BOOLEAN));
      Tensor otherwise = graph.constant(-std::numeric_limits<float>::infinity());
      scores = graph.apply(CUDNN_POINTWISE_BINARY_SELECT, {scores, otherwise, attended});
    };
    if (op.isCausal) {
      Tensor row = graph.index(scores, 2, CUDNN_DATA_INT32);
      hideUnless(CUDNN_POINTWISE_CMP_GE, row, graph.index(scores, 3, CUDNN_DATA_INT32));
    }
    if (op.window > 0) {
      Tensor row = graph.index(scores, 2, CUDNN_DATA_FLOAT);
      Tensor column = graph.index(scores, 3, CUDNN_DATA_FLOAT);
      Tensor window = graph.constant(static_cast<float>(op.window));
      hideUnless(CUDNN_POINTWISE_CMP_GT, graph.apply(CUDNN_POINTWISE_ADD, {column, window}), row);
    }
    return scores;
  }

  /// Adds up `weights` times each query's row, for each key, over the heads that share it.
  void sumQueries(const Tensor &weights, const Tensor &byQuery, Operand result) {
    Tensor byKey = graph.transposed(weights, type);
    if (op.keyHeads == op.heads) {
      graph.multiply(byKey, byQuery, get(result));
      return;
    }
    Tensor byHead = graph.temporary(type, {op.batch, op.heads, op.keys, byQuery.shape[3]});
    graph.reduce(CUDNN_REDUCE_TENSOR_ADD, graph.multiply(byKey, byQuery, byHead), get(result));
  }

  Graph &graph;
  const FusedAttentionCall &op;
  cudnnDataType_t type;
};

/// Refuses the releases that NVIDIA's front end refuses.
void checkVersion(const FusedAttentionCall &op, size_t version) {
  if (version < 91002)
    throw Error("cuDNN is older than 9.10.2");
  if (op.isGradient && op.keys % 128 != 0 && version <= 91500)
    throw Error("cuDNN up to 9.15.0 needs a multiple of 128 keys");
}

/// cuDNN would take misaligned rows, and be wrong.
void checkRows(const FusedAttentionCall &op) {
  using enum FusedAttentionCall::Operand;
  for (auto operand :
       {Query, Key, Value, Output, OutputGradient, QueryGradient, KeyGradient, ValueGradient}) {
    const auto &[buffer, dtype, shape, strides, isWritten] = op[operand];
    for (int64_t step : {strides[0], strides[1], strides[2], shape[3]})
      if (buffer != nullptr && (step == 0 || step * 2 % Graph::alignment != 0))
        throw Error("cuDNN needs rows that start at multiples of 16 bytes");
  }
}

} // namespace

void addAttention(Graph &graph, const FusedAttentionCall &op) {
  checkVersion(op, graph.getLibrary().getVersion());
  checkRows(op);
  if (op.isGradient)
    Formulas(graph, op).addGradient();
  else
    Formulas(graph, op).addForward();
}

} // namespace autopar::cudnn
