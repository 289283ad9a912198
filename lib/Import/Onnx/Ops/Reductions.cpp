// Reductions, cumulative sums and top-k.

#include "Import/Formulas/Math.h"
#include "Import/Formulas/Shapes.h"
#include "Import/Onnx/Node.h"

namespace autopar::onnx {

using Axes = ArrayRef<int64_t>;

/// The axes are an attribute before opset 18, and an input from then on.
template <Tensor (*reduce)(const Tensor &, Axes)>
static Tensor lowerReduction(Node &node) {
  Tensor x = node.any(0);
  Dims dims = toDims(node.has(1) ? node.integers(1) : node.getInts("axes"), x.rank());
  if (!node.getFlag("noop_with_empty_axes") && dims.empty())
    dims = dimRange(0, x.rank());
  llvm::sort(dims);
  Tensor result = reduce(x.widened(), dims).to(x.element());
  return node.getFlag("keepdims", true) ? result.reshape(keepAsUnits(x.shape(), dims)) : result;
}

/// The product of a scalar's shape is 1 at once, since a program may hold no empty tensor.
static Tensor multiplyAlong(const Tensor &x, Axes dims) {
  Tensor product = reduceWith<ap::ProdOp>(x, dims);
  return sizeOf(x) == 0 ? product.filled(1) : product;
}

static Tensor lowerCumSum(Node &node) {
  Tensor x = node.input(0);
  return sumCumulatively(x, toDim(node.integer(1), x.rank()), node.getFlag("exclusive"),
                         node.getFlag("reverse"));
}

template <typename Op>
static Tensor lowerArgExtreme(Node &node) {
  Tensor x = node.input(0);
  int64_t dim = toDim(node.getInt("axis", 0), x.rank());
  Tensor at = findExtreme<Op>(x, dim, node.getFlag("select_last_index"));
  return node.getFlag("keepdims", true) ? at.reshape(keepAsUnits(x.shape(), dim)) : at;
}

static Tensor lowerTopK(Node &node) {
  Tensor x = node.input(0);
  // An unsorted result may have any order.
  node.getFlag("sorted");
  auto [values, order] = takeTop(x, toDim(node.getInt("axis", -1), x.rank()), node.integer(1),
                                 node.getFlag("largest", true));
  node.setOutput(1, order);
  return values;
}

void addReductions(Lowerings &table) {
  using In = const Tensor &;
  table["ReduceSum"] = lowerReduction<[](In x, Axes dims) { return x.sum(dims); }>;
  table["ReduceMean"] = lowerReduction<mean>;
  table["ReduceProd"] = lowerReduction<multiplyAlong>;
  table["ReduceMax"] =
      lowerReduction<[](In x, Axes dims) { return x.reduce(Combiner::Max, dims); }>;
  table["ReduceMin"] =
      lowerReduction<[](In x, Axes dims) { return x.reduce(Combiner::Min, dims); }>;
  table["ReduceSumSquare"] = lowerReduction<[](In x, Axes dims) { return (x * x).sum(dims); }>;
  table["ReduceL1"] = lowerReduction<[](In x, Axes dims) { return x.map<ap::AbsOp>().sum(dims); }>;
  table["ReduceL2"] =
      lowerReduction<[](In x, Axes dims) { return reduceWith<ap::VectorNormOp>(x, dims); }>;
  table["ReduceLogSum"] =
      lowerReduction<[](In x, Axes dims) { return x.sum(dims).map<ap::LogOp>(); }>;
  table["ReduceLogSumExp"] =
      lowerReduction<[](In x, Axes dims) { return reduceWith<ap::LogSumExpOp>(x, dims); }>;
  table["CumSum"] = lowerCumSum;
  table["ArgMax"] = lowerArgExtreme<ap::ArgMaxOp>;
  table["ArgMin"] = lowerArgExtreme<ap::ArgMinOp>;
  table["Hardmax"] = [](Node &node) {
    Tensor x = node.floats(0);
    int64_t dim = toDim(node.getInt("axis", -1), x.rank());
    Tensor first = spread(findExtreme<ap::ArgMaxOp>(x, dim, false), x.shape(), dim);
    return Tensor::iota(node.builder, x.shape(), dim).is(Predicate::Eq, first).to(x.element());
  };
  table["TopK"] = lowerTopK;
}

} // namespace autopar::onnx
