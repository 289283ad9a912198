#include "autopar/Dialect/Ops.h"

#include <numbers>

#define GET_OP_CLASSES
#include "autopar/Dialect/Composite.cpp.inc"

namespace autopar::ap {

// Activations

Tensor ReluOp::decompose(Decomposer &in) {
  Tensor x = in(getInput());
  return select(x.is(Predicate::Le, 0), x.filled(0), x);
}

Tensor SiluOp::decompose(Decomposer &in) {
  Tensor x = in(getInput()).widened();
  return (x * x.map<LogisticOp>()).to(elementOf(*this));
}

Tensor GeluOp::decompose(Decomposer &in) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  Tensor x = in(getInput()).widened();
  Tensor step = getApproximate() ? ((x + x * x * x * 0.044715) * (sqrt2 * inv_sqrtpi)).map<TanhOp>()
                                 : (x * (1 / sqrt2)).map<ErfOp>();
  return (x * 0.5 * (step + 1)).to(elementOf(*this));
}

Tensor LeakyReluOp::decompose(Decomposer &in) {
  Tensor x = in(getInput()).widened();
  return select(x.is(Predicate::Gt, 0), x, x * getSlope()).to(elementOf(*this));
}

/// The branch that is not taken gets a harmless operand, because a gradient of 0 times an infinite
/// slope would be NaN.
Tensor EluOp::decompose(Decomposer &in) {
  Tensor x = in(getInput()).widened(), isPositive = x.is(Predicate::Gt, 0);
  Tensor below = (select(isPositive, x.filled(0), x) * getInputScale()).map<Expm1Op>();
  return (select(isPositive, x, below * getAlpha()) * getScale()).to(elementOf(*this));
}

static Tensor hardSigmoid(const Tensor &x) {
  Tensor capped = select(x.is(Predicate::Ge, 3), x.filled(3), x);
  return (select(x.is(Predicate::Le, -3), x.filled(-3), capped) + 3) / 6;
}

Tensor HardSigmoidOp::decompose(Decomposer &in) {
  return hardSigmoid(in(getInput()).widened()).to(elementOf(*this));
}

Tensor HardSwishOp::decompose(Decomposer &in) {
  Tensor x = in(getInput()).widened();
  return (x * hardSigmoid(x)).to(elementOf(*this));
}

static Tensor softplus(const Tensor &x, double beta, double threshold) {
  Tensor scaled = x * beta, isLinear = scaled.is(Predicate::Gt, threshold);
  Tensor power = select(isLinear, x.filled(0), scaled).map<ExpOp>();
  return select(isLinear, x, power.map<Log1pOp>() / beta);
}

Tensor SoftplusOp::decompose(Decomposer &in) {
  return softplus(in(getInput()).widened(), getBeta(), getThreshold()).to(elementOf(*this));
}

Tensor MishOp::decompose(Decomposer &in) {
  Tensor x = in(getInput()).widened();
  return (x * softplus(x, /*beta=*/1, /*threshold=*/20).map<TanhOp>()).to(elementOf(*this));
}

// Softmax and losses

namespace {
/// The parts of a softmax along `dim`. The maximum only keeps exp in range, so it has no gradient.
struct Softmax {
  Softmax(const Tensor &input, int64_t dim)
      : x(input.widened()), kept(otherDims(x.rank(), dim)),
        shifted(x - spread(x.map<StopGradientOp>().reduce(Combiner::Max, dim))),
        power(shifted.map<ExpOp>()), total(power.sum(dim)) {}

  Tensor spread(const Tensor &row) const { return row.broadcast(x.shape(), kept); }

  Tensor x;
  SmallVector<int64_t> kept;
  Tensor shifted, power, total;
};
} // namespace

LogicalResult SoftmaxOp::verify() { return verifyDim(*this, getDim(), getInput()); }

Tensor SoftmaxOp::decompose(Decomposer &in) {
  Softmax parts(in(getInput()), getDim());
  return (parts.power * parts.spread(1 / parts.total)).to(elementOf(*this));
}

LogicalResult LogSoftmaxOp::verify() { return verifyDim(*this, getDim(), getInput()); }

Tensor LogSoftmaxOp::decompose(Decomposer &in) {
  Softmax parts(in(getInput()), getDim());
  return (parts.shifted - parts.spread(parts.total.map<LogOp>())).to(elementOf(*this));
}

template <typename Op>
static LogicalResult verifyLoss(Op op, Value logits) {
  if (rankOf(logits) == 0)
    return op.emitOpError("needs logits whose last dimension is the classes");
  if (!(op.getLabelSmoothing() >= 0 && op.getLabelSmoothing() <= 1))
    return op.emitOpError("needs a label_smoothing in [0, 1]");
  ArrayRef<int64_t> samples = shapeOf(logits).drop_back();
  if (failed(verifyShape(op, "labels", op.getLabels(), samples)))
    return failure();
  return verifyShape(op, "a result", op,
                     op.getReduction() == LossReduction::None ? samples : ArrayRef<int64_t>());
}

LogicalResult CrossEntropyOp::verify() { return verifyLoss(*this, getLogits()); }

/// The label's logit is a masked sum, so the classes can be split.
Tensor CrossEntropyOp::decompose(Decomposer &in) {
  int64_t dim = rankOf(getLabels()), classes = shapeOf(getLogits()).back();
  Tensor labels = in(getLabels());
  Tensor counts = labels.is(Predicate::Ne, static_cast<double>(getIgnoreIndex()));
  CheckIndexOp::create(in.builder, where(counts, labels), classes, nullptr, nullptr);

  Softmax parts(in(getLogits()), dim);
  Tensor isLabel = Tensor::iota(in.builder, parts.x.shape(), dim);
  isLabel = isLabel.is(Predicate::Eq, parts.spread(labels));
  Tensor target = where(isLabel, parts.shifted);
  if (double smoothing = getLabelSmoothing(); smoothing > 0) {
    target = target * (1 - smoothing);
    target = target + parts.shifted * (smoothing / static_cast<double>(classes));
  }
  Tensor logTotal = parts.total.map<LogOp>();
  Tensor loss = where(counts, logTotal - target.sum(dim));

  if (getReduction() != LossReduction::None)
    loss = loss.reduceAll(Combiner::Sum);
  if (getReduction() == LossReduction::Mean)
    loss = loss / counts.to(in.builder.getI64Type()).reduceAll(Combiner::Sum).to(loss.element());
  return loss.to(elementOf(*this));
}

LogicalResult NllLossOp::verify() {
  if (failed(verifyLoss(*this, getInput())))
    return failure();
  return getWeight() ? verifyShape(*this, "a weight", getWeight(), shapeOf(getInput()).back())
                     : success();
}

Tensor NllLossOp::decompose(Decomposer &in) {
  int64_t dim = rankOf(getLabels()), classes = shapeOf(getInput()).back();
  Tensor x = in(getInput()).widened(), labels = in(getLabels());
  Tensor counts = labels.is(Predicate::Ne, static_cast<double>(getIgnoreIndex()));
  labels = where(counts, labels);
  CheckIndexOp::create(in.builder, labels, classes, nullptr, nullptr);

  Tensor isLabel = Tensor::iota(in.builder, x.shape(), dim);
  isLabel = isLabel.is(Predicate::Eq, labels.broadcastLeading(x.shape()));
  Tensor weights = x.filled(1), shares = counts.to(x.element());
  if (getWeight()) {
    weights = in(getWeight()).to(x.element()).broadcastTrailing(x.shape());
    shares = shares * where(isLabel, weights).sum(dim);
  }
  double smoothing = getLabelSmoothing();
  Tensor loss = where(isLabel, x).sum(dim) * shares * (smoothing - 1);
  if (smoothing > 0)
    loss = loss - (x * weights).sum(dim) * (smoothing / static_cast<double>(classes));
  loss = where(counts, loss);
  if (getReduction() != LossReduction::None)
    loss = loss.reduceAll(Combiner::Sum);
  if (getReduction() == LossReduction::Mean)
    loss = loss / shares.reduceAll(Combiner::Sum);
  return loss.to(elementOf(*this));
}

// Random numbers

static LogicalResult verifyRandom(Operation *op, int64_t id, double rate) {
  if (!llvm::isUInt<32>(id))
    return op->emitOpError("needs an id in [0, 2^32)");
  if (!(rate >= 0 && rate <= 1))
    return op->emitOpError("needs a rate in [0, 1]");
  return success();
}

static double getKeepScale(double rate) { return rate < 1 ? 1 / (1 - rate) : 0; }

LogicalResult UniformOp::verify() {
  if (!elementOf(*this).isF32())
    return emitOpError("gives f32; convert the result");
  return verifyRandom(*this, getId(), 0);
}

Tensor UniformOp::decompose(Decomposer &in) { return in.uniform(shapeOf(*this), getId()); }

LogicalResult DropoutOp::verify() { return verifyRandom(*this, getId(), getRate()); }

Tensor DropoutOp::decompose(Decomposer &in) {
  if (getRate() == 0)
    return in(getInput());
  Tensor isKept = in.uniform(shapeOf(*this), getId()).is(Predicate::Ge, getRate());
  return where(isKept, in(getInput()).widened() * getKeepScale(getRate())).to(elementOf(*this));
}

// Layers

LogicalResult LinearOp::verify() {
  if (rankOf(getInput()) == 0 || rankOf(getInput()) > 24 || rankOf(getWeight()) != 2)
    return emitOpError("needs an input of 1 to 24 dimensions and a weight of 2");
  SmallVector<int64_t> shape(shapeOf(getInput()));
  int64_t outputs = shapeOf(getWeight())[0];
  if (failed(verifyShape(*this, "a weight", getWeight(), {outputs, shape.back()})) ||
      (getBias() && failed(verifyShape(*this, "a bias", getBias(), outputs))))
    return failure();
  shape.back() = outputs;
  return verifyShape(*this, "a result", *this, shape);
}

Tensor LinearOp::decompose(Decomposer &in) {
  std::string rows = StringRef("abcdefghijlmopqrstuvwxyz").take_front(rankOf(*this) - 1).str();
  Tensor y = dot(in(getInput()), rows + "k", in(getWeight()), "nk", rows + "n");
  return getBias() ? y + in(getBias()).broadcastTrailing(y.shape()) : y;
}

LogicalResult EmbeddingOp::verify() {
  if (rankOf(getTable()) != 2)
    return emitOpError("needs a table of 2 dimensions");
  if (auto row = getPaddingIndex(); row && (*row < 0 || *row >= shapeOf(getTable())[0]))
    return emitOpError() << "has the padding_index " << *row << ", which is not a row of the table";
  SmallVector<int64_t> shape(shapeOf(getIndices()));
  shape.push_back(shapeOf(getTable())[1]);
  return verifyShape(*this, "a result", *this, shape);
}

Tensor EmbeddingOp::decompose(Decomposer &in) {
  Tensor indices = in(getIndices()).broadcastLeading(shapeOf(*this));
  Tensor rows = indices.make<GatherOp>(getType(), getTable(), ValueRange{indices},
                                       ArrayRef<int64_t>{-1, rankOf(getIndices())});
  if (std::optional<int64_t> padding = getPaddingIndex()) {
    Tensor isPadding = indices.is(Predicate::Eq, static_cast<double>(*padding));
    return select(isPadding, rows.map<StopGradientOp>(), rows);
  }
  return rows;
}

static LogicalResult verifyNorm(Operation *op, Value input, Value weight, double eps) {
  if (!(eps >= 0))
    return op->emitOpError("needs an eps of at least 0");
  return verifyShape(op, "a weight", weight, shapeOf(input).take_back(rankOf(weight)));
}

/// The mean of `x` over the dimensions that `weight` has.
static Tensor getMean(const Tensor &x, Value weight) {
  return x.sum(dimRange(x.rank() - rankOf(weight), x.rank())) / static_cast<double>(sizeOf(weight));
}

/// x / sqrt(mean(x^2) + eps) * weight.
static Tensor normalize(const Tensor &x, const Tensor &weight, double eps) {
  Tensor scale = (getMean(x * x, weight) + eps).map<RsqrtOp>();
  Tensor unit = x * scale.broadcastLeading(x.shape());
  return unit * weight.to(x.element()).broadcastTrailing(x.shape());
}

LogicalResult LayerNormOp::verify() { return verifyNorm(*this, getInput(), getWeight(), getEps()); }

Tensor LayerNormOp::decompose(Decomposer &in) {
  Tensor x = in(getInput()).widened();
  Tensor y =
      normalize(x - getMean(x, getWeight()).broadcastLeading(x.shape()), in(getWeight()), getEps());
  return (y + in(getBias()).to(x.element()).broadcastTrailing(x.shape())).to(elementOf(*this));
}

LogicalResult RmsNormOp::verify() { return verifyNorm(*this, getInput(), getWeight(), getEps()); }

Tensor RmsNormOp::decompose(Decomposer &in) {
  return normalize(in(getInput()).widened(), in(getWeight()), getEps()).to(elementOf(*this));
}

// Attention

LogicalResult SdpaOp::verify() {
  for (Value tensor : llvm::concat<Value>(getOperands(), (*this)->getResults()))
    if (rankOf(tensor) != 4 || (tensor != getMask() && elementOf(tensor) != elementOf(*this)))
      return emitOpError() << "needs 4-D tensors of one element type, not " << tensor.getType();
  ArrayRef<int64_t> query = shapeOf(getQuery()), value = shapeOf(getValue());
  int64_t b = query[0], h = query[1], q = query[2], groups = value[1], k = value[2];
  if (groups == 0 || h % groups != 0)
    return emitOpError() << "cannot share " << groups << " key-value heads among " << h << " heads";
  if (failed(verifyShape(*this, "a key", getKey(), {b, groups, k, query[3]})) ||
      failed(verifyShape(*this, "a value", getValue(), {b, groups, k, value[3]})) ||
      failed(verifyShape(*this, "a result", *this, {b, h, q, value[3]})))
    return failure();
  std::array scores{b, h, q, k};
  for (Value tensor : getOperands().drop_front(3))
    for (auto [size, full] : llvm::zip_equal(shapeOf(tensor), scores))
      if (size != 1 && size != full)
        return verifyShape(*this, "a mask or bias", tensor, scores);
  return verifyRandom(*this, getId(), getRate());
}

Tensor SdpaOp::decompose(Decomposer &in) {
  TensorBuilder &builder = in.builder;
  ArrayRef<int64_t> query = shapeOf(getQuery());
  int64_t b = query[0], h = query[1], q = query[2], k = shapeOf(getKey())[2];
  std::array scores{b, h, q, k};
  auto arrange = [&](Value operand) {
    Tensor x = in(operand).transpose({0, 2, 1, 3});
    int64_t n = x.shape()[1], groups = x.shape()[2], width = x.shape()[3];
    if (groups == h)
      return x;
    return x.broadcast({b, n, groups, h / groups, width}, {0, 1, 2, 4}).reshape({b, n, h, width});
  };

  Tensor always = Tensor::splat(builder, RankedTensorType::get(scores, builder.getI1Type()), 1);
  Tensor attended = getMask() ? in(getMask()).broadcastLeading(scores) : always;
  if (getCausal()) {
    Tensor position = Tensor::iota(builder, scores, 2);
    attended = attended & position.is(Predicate::Ge, Tensor::iota(builder, scores, 3));
  }
  Tensor kept = getRate() > 0 ? in.uniform(scores, getId()).is(Predicate::Ge, getRate()) : always;

  Tensors operands{arrange(getQuery()), arrange(getKey()), arrange(getValue())};
  Attribute all = builder.getDenseI64ArrayAttr({0, 1, 2, 3});
  double scale = getScale().value_or(1 / std::sqrt(static_cast<double>(query[3])));
  auto attention = AttentionOp::create(
      builder, getType().clone({b, q, h, shapeOf(*this)[3]}),
      RankedTensorType::get({b, h, q}, getAccumulatorType(elementOf(*this))), operands[0],
      operands[1], operands[2], getBias(), ValueRange{attended, kept},
      builder.getArrayAttr({all, all}), builder.getF64FloatAttr(scale),
      builder.getF64FloatAttr(getKeepScale(getRate())));
  {
    OpBuilder::InsertionGuard guard(builder);
    Type flag = RankedTensorType::get({}, builder.getI1Type());
    Block *mask = builder.createBlock(&attention.getMask(), {}, {flag, flag}, {getLoc(), getLoc()});
    YieldOp::create(builder, mask->getArguments());
  }
  return in(attention.getOutput()).transpose({0, 2, 1, 3});
}

// Assertions

LogicalResult AssertOp::verify() {
  if (getMessage().empty() || !isUtf8(getMessage()))
    return emitOpError("needs a message in UTF-8");
  return success();
}

Tensor AssertOp::decompose(Decomposer &in) {
  Tensor zero =
      Tensor::splat(in.builder, getCondition().getType().clone(in.builder.getI64Type()), 0);
  Tensor failures = select(in(getCondition()), zero, zero.filled(1));
  CheckIndexOp::create(in.builder, failures, 1, nullptr, getMessageAttr());
  return {};
}

} // namespace autopar::ap
