// Reductions, running sums and ranks.

#include "Import/Onnx/Node.h"

#include <cmath>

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

/// Multiplies the two halves of each dimension until one element is left.
static Tensor multiplyAlong(const Tensor &input, Axes dims) {
  Dims shape = pick(input.shape(), otherDims(input.rank(), dims));
  if (sizeOf(input) == 0)
    return Tensor::splat(input.getBuilder(), input.type().clone(shape), 1);
  Tensor x = input;
  for (int64_t dim : dims)
    while (int64_t half = x.shape()[dim] / 2)
      x = concat({x.slice(dim, 0, half) * x.slice(dim, half, half),
                  x.slice(dim, 2 * half, x.shape()[dim] % 2)},
                 dim);
  return x.reshape(shape);
}

static Tensor logSumExp(const Tensor &x, Axes dims) {
  Tensor peak = x.map<ap::StopGradientOp>().reduce(Combiner::Max, dims);
  peak = where(peak.map<ap::AbsOp>().is(Predicate::Lt, INFINITY), peak);
  return (x - spread(peak, x.shape(), dims)).map<ap::ExpOp>().sum(dims).map<ap::LogOp>() + peak;
}

static Tensor lowerCumSum(Node &node) {
  Tensor x = node.input(0);
  int64_t dim = toDim(node.integer(1), x.rank()), size = x.shape()[dim];
  bool reverses = node.getFlag("reverse");
  if (node.getFlag("exclusive"))
    x = x.pad(dim, reverses ? 0 : 1, size + 1).slice(dim, reverses ? 1 : 0, size);
  return x.make<ap::ScanOp>(Value(x), dim, reverses);
}

/// The position of the first or last extreme. NaN is one.
static Tensor findExtreme(const Tensor &input, int64_t dim, Combiner extreme, bool takesLast) {
  Tensor x = input.map<ap::StopGradientOp>();
  Tensor wins =
      x.is(Predicate::Eq, spread(x.reduce(extreme, dim), x.shape(), dim)) | x.is(Predicate::Ne, x);
  Tensor at = Tensor::iota(x.getBuilder(), x.shape(), dim);
  return select(wins, at, at.filled(takesLast ? 0 : static_cast<double>(x.shape()[dim])))
      .reduce(takesLast ? Combiner::Max : Combiner::Min, dim);
}

template <Combiner extreme>
static Tensor lowerArgExtreme(Node &node) {
  Tensor x = node.input(0);
  int64_t dim = toDim(node.getInt("axis", 0), x.rank());
  Tensor at = findExtreme(x, dim, extreme, node.getFlag("select_last_index"));
  return node.getFlag("keepdims", true) ? at.reshape(keepAsUnits(x.shape(), dim)) : at;
}

/// An element's place is the number of those before it, so the work is quadratic. NaN is largest.
static Tensor lowerTopK(Node &node) {
  constexpr int64_t longest = 1 << 14;
  Tensor x = node.input(0);
  int64_t dim = toDim(node.getInt("axis", -1), x.rank()), size = x.shape()[dim];
  int64_t count = node.integer(1);
  require(count >= 1 && count <= size, "it cannot take " + Twine(count) + " of " + Twine(size));
  require(size <= longest, "it ranks at most " + Twine(longest) + " elements, not " + Twine(size));
  // An unsorted result may have any order.
  node.getFlag("sorted");

  Dims pairs = replaceDim(x.shape(), dim, {size, size});
  Tensor keys = x.map<ap::StopGradientOp>();
  Tensor own = spread(keys, pairs, dim + 1), other = spread(keys, pairs, dim);
  if (node.getFlag("largest", true))
    std::swap(own, other);
  auto isLess = [](const Tensor &a, const Tensor &b) {
    return a.is(Predicate::Lt, b) | (a.is(Predicate::Eq, a) & b.is(Predicate::Ne, b));
  };
  Tensor isEarlier = Tensor::iota(node.builder, pairs, dim + 1)
                         .is(Predicate::Lt, Tensor::iota(node.builder, pairs, dim));
  Tensor precedes = isLess(other, own) | (isLess(own, other).map<ap::NotOp>() & isEarlier);
  Tensor places = precedes.to(node.builder.getI64Type()).sum(dim + 1);

  Dims dims = dimRange(0, x.rank());
  dims[dim] = -1;
  Value positions = Tensor::iota(node.builder, x.shape(), dim);
  Tensor order = x.make<ap::ScatterAddOp>(places.type(), positions, ValueRange{places}, dims)
                     .slice(dim, 0, count);
  node.setOutput(1, order);
  return x.make<ap::GatherOp>(x.type().clone(order.shape()), Value(x), ValueRange{order}, dims);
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
  table["ReduceL2"] = lowerReduction<length>;
  table["ReduceLogSum"] =
      lowerReduction<[](In x, Axes dims) { return x.sum(dims).map<ap::LogOp>(); }>;
  table["ReduceLogSumExp"] = lowerReduction<logSumExp>;
  table["CumSum"] = lowerCumSum;
  table["ArgMax"] = lowerArgExtreme<Combiner::Max>;
  table["ArgMin"] = lowerArgExtreme<Combiner::Min>;
  table["Hardmax"] = [](Node &node) {
    Tensor x = node.floats(0);
    int64_t dim = toDim(node.getInt("axis", -1), x.rank());
    Tensor first = spread(findExtreme(x, dim, Combiner::Max, false), x.shape(), dim);
    return Tensor::iota(node.builder, x.shape(), dim).is(Predicate::Eq, first).to(x.element());
  };
  table["TopK"] = lowerTopK;
}

} // namespace autopar::onnx
