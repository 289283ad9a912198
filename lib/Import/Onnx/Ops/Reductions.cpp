// Reductions, cumulative sums and top-k.

#include "Import/Formulas/Math.h"
#include "Import/Formulas/Scans.h"
#include "Import/Formulas/Shapes.h"
#include "Import/Onnx/Node.h"

#include <cmath>

namespace autopar::onnx {

using Axes = ArrayRef<int64_t>;

/// The axes are an attribute before opset 18, and an input from then on. A program may hold no
/// empty tensor, so the result for one is the constant `ofNothing`.
template <Tensor (*reduce)(const Tensor &, Axes), double ofNothing = 0.0>
static Tensor lowerReduction(Node &node) {
  Tensor x = node.any(0);
  Dims dims = toDims(node.has(1) ? node.integers(1) : node.getInts("axes"), x.rank());
  if (!node.getFlag("noop_with_empty_axes") && dims.empty())
    dims = dimRange(0, x.rank());
  llvm::sort(dims);
  Tensor result = reduce(x.widened(), dims).to(x.element());
  if (sizeOf(x) == 0)
    result = result.filled(ofNothing);
  return node.getFlag("keepdims", true) ? result.reshape(keepAsUnits(x.shape(), dims)) : result;
}

template <auto accumulate>
static Tensor lowerCumulative(Node &node) {
  Tensor x = node.input(0);
  return accumulate(x, toDim(node.integer(1), x.rank()), node.getFlag("exclusive"),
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
  constexpr double infinity = INFINITY;
  table["ReduceSum"] = lowerReduction<[](In x, Axes dims) { return x.sum(dims); }>;
  table["ReduceMean"] = lowerReduction<mean, double{NAN}>;
  table["ReduceProd"] =
      lowerReduction<[](In x, Axes dims) { return reduceWith<ap::ProdOp>(x, dims); }, 1.0>;
  table["ReduceMax"] =
      lowerReduction<[](In x, Axes dims) { return x.reduce(Combiner::Max, dims); }, -infinity>;
  table["ReduceMin"] =
      lowerReduction<[](In x, Axes dims) { return x.reduce(Combiner::Min, dims); }, infinity>;
  table["ReduceSumSquare"] = lowerReduction<[](In x, Axes dims) { return (x * x).sum(dims); }>;
  table["ReduceL1"] = lowerReduction<[](In x, Axes dims) { return x.map<ap::AbsOp>().sum(dims); }>;
  table["ReduceL2"] =
      lowerReduction<[](In x, Axes dims) { return reduceWith<ap::VectorNormOp>(x, dims); }>;
  table["ReduceLogSum"] =
      lowerReduction<[](In x, Axes dims) { return x.sum(dims).map<ap::LogOp>(); }, -infinity>;
  table["ReduceLogSumExp"] =
      lowerReduction<[](In x, Axes dims) { return reduceWith<ap::LogSumExpOp>(x, dims); },
                     -infinity>;
  table["CumSum"] = lowerCumulative<sumCumulatively>;
  table["CumProd"] = lowerCumulative<multiplyCumulatively>;
  table["LogCumSumExp"] = [](Node &node) {
    Tensor x = node.floats(0);
    return logSumExpCumulatively(x, toDim(node.getInt("axis", 0), x.rank()));
  };
  table["ArgMax"] = lowerArgExtreme<ap::ArgMaxOp>;
  table["ArgMin"] = lowerArgExtreme<ap::ArgMinOp>;
  table["Hardmax"] = [](Node &node) {
    return applyAlongAxis(node, [](In x, int64_t dim) {
      Tensor first = spread(findExtreme<ap::ArgMaxOp>(x, dim, false), x.shape(), dim);
      return Tensor::iota(x.getBuilder(), x.shape(), dim).is(Predicate::Eq, first).to(x.element());
    });
  };
  table["TopK"] = lowerTopK;
}

} // namespace autopar::onnx
