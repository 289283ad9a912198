// Reductions, cumulative sums and orders.

#include "Import/Formulas/Math.h"
#include "Import/Formulas/Scans.h"
#include "Import/Formulas/Shapes.h"
#include "Import/Paddle/Node.h"

namespace autopar::paddle {

using Axes = ArrayRef<int64_t>;

/// No axes mean all, and a scalar may be reduced along axis 0.
template <Tensor (*reduce)(Node &, const Tensor &, Axes)>
static Tensor lowerReduction(Node &node) {
  Tensor x = node.input("x");
  Dims axes = node.integers("axis", {});
  bool takesAll = node.flag("reduce_all") || node.flag("asvector");
  node.ignore("asvector");
  Dims dims =
      takesAll || axes.empty() || x.rank() == 0 ? dimRange(0, x.rank()) : toDims(axes, x.rank());
  llvm::sort(dims);
  Tensor y = reduce(node, x.element().isFloat() ? x.widened() : x, dims);
  y = y.to(node.element("dtype", x.element().isFloat() && y.element().isFloat() ? x.element()
                                                                                : y.element()));
  return node.flag(node.has("keep_dim") ? "keep_dim" : "keepdim")
             ? y.reshape(keepAsUnits(x.shape(), dims))
             : y;
}

template <Tensor (*reduce)(Node &, const Tensor &, Axes)>
constexpr Lowering reduction = {"x axis", lowerReduction<reduce>};

static Tensor sumAlong(Node &node, const Tensor &x, Axes dims) {
  Tensor terms = x.to(node.element("dtype", x.element()));
  return (terms.element().isFloat() ? terms.widened() : terms.to(node.builder.getI64Type()))
      .sum(dims);
}

/// In Paddle 2, `max` and `min` give the whole gradient to each of several equal elements.
template <Combiner combiner>
static Tensor takeExtreme(Node &node, const Tensor &x, Axes dims) {
  Tensor y = x.reduce(combiner, dims);
  if (!node.isFromPaddle2() || !node.entry.isTrained(x))
    return y;
  return y.map<ap::StraightThroughOp>(
      where(x.is(Predicate::Eq, spread(y, x.shape(), dims)), x).sum(dims));
}

template <Combiner combiner>
static Tensor testAlong(Node &node, const Tensor &x, Axes dims) {
  return x.is(Predicate::Ne, 0)
      .to(node.builder.getI32Type())
      .reduce(combiner, dims)
      .is(Predicate::Ne, 0);
}

static Tensor takeNorm(Node &node, const Tensor &x, Axes dims) {
  // This only guards Paddle's own gradient against a norm of 0.
  node.ignore("epsilon");
  return reduceWith<ap::VectorNormOp>(x, dims, node.real("porder", 2));
}

/// Returns the dimension that an op with `flatten` works along.
static int64_t chooseDim(Node &node, Tensor &x) {
  if (!node.flag("flatten") && x.rank() > 0)
    return toDim(node.integer("axis", -1), x.rank());
  node.ignore("axis");
  x = x.reshape(sizeOf(x));
  return 0;
}

template <typename Extreme>
static Tensor lowerArgExtreme(Node &node) {
  Tensor x = node.input("x");
  int64_t rank = x.rank(), dim = chooseDim(node, x);
  Tensor at = findExtreme<Extreme>(x, dim, /*takesLast=*/false);
  if (node.flag("keepdims"))
    at = at.reshape(x.rank() == rank ? keepAsUnits(x.shape(), dim) : Dims(rank, 1));
  return at.to(node.element("dtype", at.element()));
}

static Tensor lowerCumsum(Node &node) {
  Tensor x = node.input("x");
  int64_t dim = chooseDim(node, x);
  return sumCumulatively(x, dim, node.flag("exclusive"), node.flag("reverse"));
}

static Tensor lowerLogCumSumExp(Node &node) {
  require(!node.flag("exclusive") && !node.flag("reverse"),
          "exclusive and reverse are not supported");
  Tensor x = node.floats("x");
  int64_t dim = chooseDim(node, x);
  return logSumExpCumulatively(x.widened(), dim).to(x.element());
}

/// Ties keep their order, which serves for a sort that need not be stable or sorted too.
static Tensor lowerOrder(Node &node) {
  node.ignore("sorted stable");
  Tensor x = node.input("x");
  int64_t dim = toDim(node.integer("axis", -1), x.rank());
  auto [values, order] = node.has("k")
                             ? takeTop(x, dim, node.integer("k"), node.flag("largest", true))
                             : takeTop(x, dim, x.shape()[dim], node.flag("descending"));
  node.setResult(1, {order});
  return values;
}

void addReductions(Lowerings &table) {
  using In = const Tensor &;
  table["sum"] = reduction<sumAlong>;
  table["mean"] = table["mean_all"] =
      reduction<[](Node &, In x, Axes dims) { return mean(x, dims); }>;
  table["prod"] =
      reduction<[](Node &, In x, Axes dims) { return reduceWith<ap::ProdOp>(x, dims); }>;
  table["max"] = reduction<takeExtreme<Combiner::Max>>;
  table["min"] = reduction<takeExtreme<Combiner::Min>>;
  table["amax"] = reduction<[](Node &, In x, Axes dims) { return x.reduce(Combiner::Max, dims); }>;
  table["amin"] = reduction<[](Node &, In x, Axes dims) { return x.reduce(Combiner::Min, dims); }>;
  table["any"] = reduction<testAlong<Combiner::Max>>;
  table["all"] = reduction<testAlong<Combiner::Min>>;
  table["logsumexp"] =
      reduction<[](Node &, In x, Axes dims) { return reduceWith<ap::LogSumExpOp>(x, dims); }>;
  table["p_norm"] = table["frobenius_norm"] = reduction<takeNorm>;
  table["squared_l2_norm"] =
      widened<[](Node &, Tensor x) { return (x * x).reduceAll(Combiner::Sum).reshape(1); }>;
  table["dist"] = {"x y", [](Node &node) {
                     Tensors x = unify({node.floats("x"), node.floats("y")});
                     return reduceWith<ap::VectorNormOp>(x[0] - x[1], dimRange(0, x[0].rank()),
                                                         node.real("p", 2));
                   }};
  table["argmax"] = {"x axis", lowerArgExtreme<ap::ArgMaxOp>};
  table["argmin"] = {"x axis", lowerArgExtreme<ap::ArgMinOp>};
  table["cumsum"] = {"x axis", lowerCumsum};
  table["logcumsumexp"] = {"x", lowerLogCumSumExp};
  table["cumprod"] = {"x", [](Node &node) {
                        Tensor x = node.input("x");
                        return multiplyCumulatively(x, toDim(node.integer("dim"), x.rank()),
                                                    node.flag("exclusive"), node.flag("reverse"));
                      }};
  table["topk"] = table["argsort"] = {"x k", lowerOrder};
}

} // namespace autopar::paddle
