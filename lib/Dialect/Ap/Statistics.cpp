// Composite reductions, and the norms over channels.

#include "autopar/Dialect/Ops.h"

#include <cmath>

namespace autopar::ap {

/// Repeats a reduction of `x` along the `dims` that it removed.
static Tensor unreduce(const Tensor &reduced, const Tensor &x, ArrayRef<int64_t> dims) {
  return reduced.broadcast(x.shape(), otherDims(x.rank(), dims));
}

static double countReduced(const Tensor &x, ArrayRef<int64_t> dims) {
  return static_cast<double>(ShapedType::getNumElements(pick(x.shape(), dims)));
}

static Tensor subtractMean(const Tensor &x, ArrayRef<int64_t> dims) {
  return x - unreduce(x.sum(dims) / countReduced(x, dims), x, dims);
}

Tensor VarianceOp::decompose(Decomposer &in) {
  Tensor centred = subtractMean(in(getInput()).widened(), getDims());
  double freedom = std::max(countReduced(centred, getDims()) - getCorrection(), 0.0);
  return ((centred * centred).sum(getDims()) / freedom).to(elementOf(*this));
}

/// Multiplies the two halves of a dimension until one element is left. Unlike prod(x) / x, the
/// gradient of that tree is right at zeros.
Tensor ProdOp::decompose(Decomposer &in) {
  if (sizeOf(getInput()) == 0)
    return Tensor::splat(in.builder, getType(), 1);
  Tensor x = in(getInput()).widened();
  for (int64_t dim : getDims())
    while (int64_t half = x.shape()[dim] / 2) {
      SmallVector<Value> parts{Value(x.slice(dim, 0, half) * x.slice(dim, half, half))};
      if (x.shape()[dim] % 2 != 0)
        parts.push_back(x.slice(dim, 2 * half, 1));
      x = x.make<ConcatOp>(resize(x.type(), dim, x.shape()[dim] - half), parts, dim);
    }
  return x.reshape(shapeOf(*this)).to(elementOf(*this));
}

Tensor LogSumExpOp::decompose(Decomposer &in) {
  Tensor x = in(getInput()).widened();
  Tensor peak = x.map<StopGradientOp>().reduce(Combiner::Max, getDims());
  peak = where(peak.map<AbsOp>().is(Predicate::Lt, INFINITY), peak);
  Tensor total = (x - unreduce(peak, x, getDims())).map<ExpOp>().sum(getDims());
  return (total.map<LogOp>() + peak).to(elementOf(*this));
}

/// A power of x >= 0. Its gradient is 0 at 0, and for a negative exponent also at infinity.
static Tensor raiseMagnitude(const Tensor &x, double exponent) {
  Tensor isExtreme = x.is(Predicate::Eq, 0);
  if (exponent < 0)
    isExtreme = isExtreme | x.is(Predicate::Eq, INFINITY);
  Tensor power = x.make<PowOp>(select(isExtreme, x.filled(1), x), x.filled(exponent));
  return select(isExtreme, exponent < 0 ? (1 / x).map<StopGradientOp>() : x.filled(0), power);
}

Tensor VectorNormOp::decompose(Decomposer &in) {
  Tensor x = in(getInput()).widened(), size = x.map<AbsOp>(), norm;
  double order = getOrder();
  if (std::isinf(order))
    norm = size.reduce(order > 0 ? Combiner::Max : Combiner::Min, getDims());
  else if (order == 0 || order == 1)
    norm = (order == 1 ? size : x.is(Predicate::Ne, 0).to(x.element())).sum(getDims());
  else
    norm = raiseMagnitude((order == 2 ? x * x : raiseMagnitude(size, order)).sum(getDims()),
                          1 / order);
  return norm.to(elementOf(*this));
}

static Tensor findExtreme(const Tensor &x, int64_t dim, Combiner extreme, bool takesLast) {
  Tensor wins = x.is(Predicate::Eq, unreduce(x.reduce(extreme, dim), x, dim));
  if (x.element().isFloat())
    wins = wins | x.is(Predicate::Ne, x);
  Tensor at = Tensor::iota(x.getBuilder(), x.shape(), dim);
  return select(wins, at, at.filled(takesLast ? 0 : countReduced(x, dim)))
      .reduce(takesLast ? Combiner::Max : Combiner::Min, dim);
}

LogicalResult ArgMaxOp::verify() { return verifyReducedDims(*this, getDim()); }
Tensor ArgMaxOp::decompose(Decomposer &in) {
  return findExtreme(in(getInput()), getDim(), Combiner::Max, getLast());
}

LogicalResult ArgMinOp::verify() { return verifyReducedDims(*this, getDim()); }
Tensor ArgMinOp::decompose(Decomposer &in) {
  return findExtreme(in(getInput()), getDim(), Combiner::Min, getLast());
}

// Norms over channels

static LogicalResult verifyChannelNorm(Operation *op, double eps) {
  ArrayRef<int64_t> shape = shapeOf(op->getOperand(0));
  if (shape.size() < 2 || !(eps >= 0))
    return op->emitOpError("needs an input with a batch and channels, and an eps of at least 0");
  return success(llvm::all_of(op->getOperands().drop_front(), [&](Value vector) {
    return succeeded(verifyShape(op, "per-channel operands", vector, shape[1]));
  }));
}

static Tensor perChannel(const Tensor &vector, const Tensor &x) {
  return vector.to(x.element()).broadcast(x.shape(), 1);
}

LogicalResult BatchNormOp::verify() { return verifyChannelNorm(*this, getEps()); }

Tensor BatchNormOp::decompose(Decomposer &in) {
  Tensor x = in(getInput()).widened(), centred = x - perChannel(in(getMean()), x);
  Tensor scale = (in(getVariance()).to(x.element()) + getEps()).map<RsqrtOp>();
  scale = scale * in(getWeight()).to(x.element());
  Tensor y = centred * perChannel(scale, x);
  return (y + perChannel(in(getBias()), x)).to(elementOf(*this));
}

LogicalResult GroupNormOp::verify() {
  if (failed(verifyChannelNorm(*this, getEps())))
    return failure();
  if (int64_t channels = shapeOf(*this)[1]; getGroups() < 1 || channels % getGroups() != 0)
    return emitOpError() << "cannot form " << getGroups() << " groups of " << channels
                         << " channels";
  return success();
}

Tensor GroupNormOp::decompose(Decomposer &in) {
  Tensor x = in(getInput()).widened();
  SmallVector<int64_t> grouped(x.shape()), dims = dimRange(2, x.rank() + 1);
  grouped[1] /= getGroups();
  grouped.insert(grouped.begin() + 1, getGroups());
  Tensor centred = subtractMean(x.reshape(grouped), dims);
  Tensor variance = (centred * centred).sum(dims) / countReduced(centred, dims);
  Tensor y = centred * unreduce((variance + getEps()).map<RsqrtOp>(), centred, dims);
  y = y.reshape(x.shape()) * perChannel(in(getWeight()), x);
  return (y + perChannel(in(getBias()), x)).to(elementOf(*this));
}

} // namespace autopar::ap
