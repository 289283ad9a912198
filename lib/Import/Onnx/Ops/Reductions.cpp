// Reductions, cumulative sums and top-k.

#include "Import/Onnx/Node.h"

namespace autopar::onnx {

using Axes = ArrayRef<int64_t>;

static Dims keepAsUnits(ArrayRef<int64_t> shape, Axes dims) {
  Dims kept(shape);
  for (int64_t dim : dims)
    kept[dim] = 1;
  return kept;
}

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
  int64_t dim = toDim(node.integer(1), x.rank()), size = x.shape()[dim];
  bool reverses = node.getFlag("reverse");
  if (node.getFlag("exclusive"))
    x = x.pad(dim, reverses ? 0 : 1, size + 1).slice(dim, reverses ? 1 : 0, size);
  return x.map<ap::ScanOp>(dim, reverses);
}

template <typename Op>
static Tensor findExtreme(const Tensor &x, int64_t dim, bool takesLast) {
  auto type = RankedTensorType::get(replaceDim(x.shape(), dim, {}), x.getBuilder().getI64Type());
  return x.make<Op>(type, x, dim, takesLast);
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
  int64_t dim = toDim(node.getInt("axis", -1), x.rank()), size = x.shape()[dim];
  int64_t count = node.integer(1);
  require(count >= 1 && count <= size, "it cannot take " + Twine(count) + " of " + Twine(size));
  // An unsorted result may have any order.
  node.getFlag("sorted");

  Tensor rows = moveLast(x, dim);
  int64_t last = x.rank() - 1;
  Type positions = resize(rows.type(), last, count).clone(node.builder.getI64Type());
  Dims restored = dimRange(0, last), dims = dimRange(0, x.rank());
  restored.insert(restored.begin() + dim, last);
  dims[dim] = -1;
  Tensor order =
      x.make<ap::SortOp>(positions, rows, node.getFlag("largest", true)).transpose(restored);
  node.setOutput(1, order);
  return x.make<ap::GatherOp>(x.type().clone(order.shape()), x, ValueRange{order}, dims);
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
