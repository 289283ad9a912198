// cuDNN recognises attention by the pattern of its operations, so these graphs are spelt exactly as
// NVIDIA's own front end spells them, down to a multiplication by 1.

#include "AttentionGraph.h"

#include "autopar/Support/Error.h"

#include <algorithm>
#include <limits>

namespace autopar::cudnn {
namespace {

/// The indices of the gradient's tensors in the workspace.
enum { RowSums = OperandCount, Accumulator, AddressCount };

class Formulas {
public:
  Formulas(Graph &graph, const AttentionShape &shape) : graph(graph), shape(shape) {}

  void addForward() {
    Tensor query = get(Query), keyT = getTransposed(Key);
    Tensor scores = graph.multiply(query, keyT, makeScores(CUDNN_DATA_FLOAT));
    scores = mask(graph.apply(CUDNN_POINTWISE_MUL, {scores, graph.constant(shape.scale)}));
    Tensor largest = graph.reduce(CUDNN_REDUCE_TENSOR_MAX, scores, makeRows());
    Tensor powers =
        graph.apply(CUDNN_POINTWISE_EXP, {graph.apply(CUDNN_POINTWISE_SUB, {scores, largest})});
    Tensor sum = graph.reduce(CUDNN_REDUCE_TENSOR_ADD, powers, makeRows());
    Tensor logarithm = graph.apply(CUDNN_POINTWISE_LOG, {sum});
    graph.apply(CUDNN_POINTWISE_ADD, {largest, logarithm}, get(LogSumExp));
    Tensor p = graph.apply(CUDNN_POINTWISE_DIV, {powers, sum}, makeScores(shape.type));
    graph.multiply(p, get(Value), get(Output));
  }

  void addGradient() {
    Tensor query = get(Query), keyT = getTransposed(Key), valueT = getTransposed(Value);
    Tensor dOutput = get(OutputGradient), scale = graph.constant(shape.scale);
    Tensor rowSums = graph.apply(CUDNN_POINTWISE_MUL, {dOutput, get(Output)});
    rowSums = graph.reduce(CUDNN_REDUCE_TENSOR_ADD, rowSums, makeRows());
    rowSums = graph.apply(CUDNN_POINTWISE_MUL, {rowSums, graph.constant(1)},
                          getDense(RowSums, rowSums.shape));

    Tensor scores = graph.multiply(query, keyT, makeScores(CUDNN_DATA_FLOAT));
    scores = graph.apply(CUDNN_POINTWISE_MUL, {scores, scale});
    scores = mask(graph.apply(CUDNN_POINTWISE_SUB, {scores, get(LogSumExp)}));
    Tensor p = graph.apply(CUDNN_POINTWISE_EXP, {scores});
    graph.multiply(graph.transposed(p, shape.type), dOutput, get(ValueGradient));

    Tensor dScores = graph.multiply(dOutput, valueT, makeScores(CUDNN_DATA_FLOAT));
    dScores = graph.apply(CUDNN_POINTWISE_SUB, {dScores, rowSums});
    dScores = graph.apply(CUDNN_POINTWISE_MUL, {dScores, p});
    dScores = graph.apply(CUDNN_POINTWISE_MUL, {dScores, scale});
    graph.multiply(graph.transposed(dScores, shape.type), query, get(KeyGradient));
    Tensor dQuery = graph.multiply(dScores, graph.transposed(keyT, CUDNN_DATA_FLOAT),
                                   getDense(Accumulator, query.shape));
    graph.apply(CUDNN_POINTWISE_IDENTITY, {dQuery}, get(QueryGradient));
  }

private:
  Tensor get(Operand operand) {
    return graph.memory(operand, shape.getType(operand), shape.getShape(operand),
                        shape.strides[operand]);
  }
  Tensor getTransposed(Operand operand) {
    return graph.memory(operand, shape.type, transpose(shape.getShape(operand)),
                        transpose(shape.strides[operand]));
  }
  Tensor getDense(int index, const Sizes &sizes) {
    return graph.memory(index, CUDNN_DATA_FLOAT, sizes, getDenseStrides(sizes));
  }
  Tensor makeScores(cudnnDataType_t type) {
    return graph.temporary(type, {shape.batch, shape.heads, shape.queries, shape.keys});
  }
  Tensor makeRows() { return graph.temporary(CUDNN_DATA_FLOAT, shape.getShape(LogSumExp)); }

  Tensor mask(const Tensor &scores) {
    if (!shape.isCausal)
      return scores;
    Tensor row = graph.index(scores, 2), column = graph.index(scores, 3);
    Tensor attended =
        graph.apply(CUDNN_POINTWISE_CMP_GE, {row, column}, makeScores(CUDNN_DATA_BOOLEAN));
    Tensor otherwise = graph.constant(-std::numeric_limits<float>::infinity());
    return graph.apply(CUDNN_POINTWISE_BINARY_SELECT, {scores, otherwise, attended});
  }

  Graph &graph;
  const AttentionShape &shape;
};

/// Refuses the releases that NVIDIA's front end refuses.
void checkVersion(const AttentionShape &shape, size_t version) {
  if (version < 91002)
    throw Error("cuDNN is older than 9.10.2");
  if (shape.isGradient && shape.keys % 128 != 0 && version <= 91500)
    throw Error("cuDNN up to 9.15.0 needs a multiple of 128 keys");
}

int64_t getPaddedBytes(int64_t floats) { return (floats * 4 + 255) / 256 * 256; }

} // namespace

Sizes AttentionShape::getShape(int operand) const {
  switch (operand) {
  case Query:
  case QueryGradient:
    return {batch, heads, queries, keyWidth};
  case Key:
  case KeyGradient:
    return {batch, heads, keys, keyWidth};
  case Value:
  case ValueGradient:
    return {batch, heads, keys, valueWidth};
  case LogSumExp:
    return {batch, heads, queries, 1};
  default:
    return {batch, heads, queries, valueWidth};
  }
}

bool AttentionShape::isSupported() const {
  for (int64_t width : {keyWidth, valueWidth})
    if (width % 8 != 0 || width > 128)
      return false;
  for (int operand = 0; operand < getOperandCount(); ++operand)
    for (int dim = 0; dim < 3 && operand != LogSumExp; ++dim)
      if (int64_t stride = strides[operand][dim]; stride == 0 || stride * 2 % Graph::alignment != 0)
        return false;
  return queries > 1 || keys > 1;
}

AttentionGraph::AttentionGraph(const Library &library, cudnnHandle_t handle,
                               const AttentionShape &shape, int64_t workspaceBytes)
    : graph(library) {
  checkVersion(shape, library.getVersion());
  if (shape.isGradient) {
    int64_t rows = shape.batch * shape.heads * shape.queries;
    accumulatorOffset = getPaddedBytes(rows);
    restOffset = accumulatorOffset + getPaddedBytes(rows * shape.keyWidth);
    Formulas(graph, shape).addGradient();
  } else {
    Formulas(graph, shape).addForward();
  }
  graph.plan(handle, workspaceBytes - restOffset);
}

void AttentionGraph::enqueue(cudnnHandle_t handle,
                             const std::array<void *, OperandCount> &addresses,
                             void *workspace) const {
  std::array<void *, AddressCount> all;
  std::ranges::copy(addresses, all.begin());
  all[RowSums] = workspace;
  all[Accumulator] = static_cast<char *>(workspace) + accumulatorOffset;
  graph.enqueue(handle, all, static_cast<char *>(workspace) + restOffset);
}

} // namespace autopar::cudnn
