// Composite mathematical functions. Each has PyTorch's value and gradient, also at zeros, poles and
// infinities. A branch that is not taken gets a harmless operand, so that its gradient is not NaN.

#include "autopar/Dialect/Ops.h"

#include <cmath>
#include <numbers>

namespace autopar::ap {

/// Applies `function` to the op's operand in f32 at least, and rounds once.
static Tensor applyWidened(Operation *op, Decomposer &in, Tensor (*function)(const Tensor &)) {
  return function(in(op->getOperand(0)).widened()).to(elementOf(op->getResult(0)));
}

/// `value`, whose gradient is that of `surrogate`.
static Tensor withGradientOf(const Tensor &value, const Tensor &surrogate) {
  return value.map<StraightThroughOp>(surrogate);
}

static Tensor withSlope(const Tensor &value, const Tensor &x, const Tensor &slope) {
  return withGradientOf(value, x * slope.map<StopGradientOp>());
}

static Tensor negateIf(const Tensor &condition, const Tensor &x) {
  return select(condition, -x, x);
}

Tensor ModOp::decompose(Decomposer &in) {
  Tensor x = in(getLhs()).widened(), y = in(getRhs()).widened();
  Tensor rest = x.map<RemOp>(y);
  Tensor wraps = rest.is(Predicate::Lt, 0).is(Predicate::Ne, y.is(Predicate::Lt, 0));
  wraps = wraps & rest.is(Predicate::Ne, 0);
  Tensor result = select(wraps, rest + y, rest);
  if (!x.element().isFloat())
    return result;
  Tensor quotient = ((x - rest) / y).map<RoundOp>() - wraps.to(x.element());
  quotient = select(y.is(Predicate::Eq, 0), x / y, quotient);
  return withGradientOf(result, x - y * quotient.map<StopGradientOp>()).to(elementOf(*this));
}

// Circular functions

/// For |x| <= 1. Halving the angle twice leaves |x| < 0.2, where the series converges fast.
static Tensor smallArctangent(Tensor x) {
  for (int halvings = 0; halvings < 2; ++halvings)
    x = x / ((x * x + 1).map<SqrtOp>() + 1);
  Tensor square = x * x, series = x.filled(0);
  for (int term = x.element().isF64() ? 12 : 5; term >= 0; --term)
    series = 4.0 / (2 * term + 1) - square * series;
  return x * series;
}

/// This is true of -0 too.
static Tensor hasSignBit(const Tensor &x) {
  return x.is(Predicate::Lt, 0) | (1 / x).is(Predicate::Lt, 0);
}

/// The angle of the point (x, y), also at the origin and where both are infinite.
static Tensor angleOf(const Tensor &y, const Tensor &x) {
  Tensor width = x.map<AbsOp>(), height = y.map<AbsOp>(), isSteep = height.is(Predicate::Gt, width);
  Tensor bothInfinite = width.is(Predicate::Eq, INFINITY) & height.is(Predicate::Eq, INFINITY);
  auto finite = [&](const Tensor &side) { return select(bothInfinite, side.map<SignOp>(), side); };
  Tensor shorter = finite(select(isSteep, x, y)), longer = finite(select(isSteep, y, x));
  longer = select(longer.is(Predicate::Eq, 0), x.filled(INFINITY), longer);
  Tensor angle = smallArctangent(shorter / longer);
  Tensor halfTurn = negateIf(hasSignBit(y), y.filled(std::numbers::pi));
  return select(isSteep, halfTurn * 0.5 - angle, select(hasSignBit(x), angle + halfTurn, angle));
}

/// sqrt(1 - x^2), accurate near 1.
static Tensor otherLeg(const Tensor &x) { return ((1 - x) * (x + 1)).map<SqrtOp>(); }

Tensor TanOp::decompose(Decomposer &in) {
  return applyWidened(*this, in, [](const Tensor &x) { return x.map<SinOp>() / x.map<CosOp>(); });
}
Tensor AsinOp::decompose(Decomposer &in) {
  return applyWidened(*this, in, [](const Tensor &x) { return angleOf(x, otherLeg(x)); });
}
Tensor AcosOp::decompose(Decomposer &in) {
  return applyWidened(*this, in, [](const Tensor &x) { return angleOf(otherLeg(x), x); });
}
Tensor AtanOp::decompose(Decomposer &in) {
  return applyWidened(*this, in, [](const Tensor &x) { return angleOf(x, x.filled(1)); });
}
Tensor Atan2Op::decompose(Decomposer &in) {
  return angleOf(in(getLhs()).widened(), in(getRhs()).widened()).to(elementOf(*this));
}

// Hyperbolic functions

/// For a large |x|, both are exp(|x|) / 2 in magnitude, which is finite even where exp overflows.
template <bool isSine>
static Tensor hyperbolic(const Tensor &x) {
  Tensor size = x.map<AbsOp>(), isLarge = size.is(Predicate::Gt, 80);
  Tensor root = (size * 0.5).map<ExpOp>(), large = root * 0.5 * root;
  Tensor sine = (x.map<Expm1Op>() - (-x).map<Expm1Op>()) * 0.5;
  sine = select(isLarge, large * x.map<SignOp>(), sine);
  Tensor cosine = select(isLarge, large, (x.map<ExpOp>() + (-x).map<ExpOp>()) * 0.5);
  return isSine ? withSlope(sine, x, cosine) : withSlope(cosine, x, sine);
}

Tensor SinhOp::decompose(Decomposer &in) { return applyWidened(*this, in, hyperbolic<true>); }
Tensor CoshOp::decompose(Decomposer &in) { return applyWidened(*this, in, hyperbolic<false>); }

/// Above this, 1 + x * x rounds to x * x in every type.
static Tensor isHuge(const Tensor &x) { return x.is(Predicate::Gt, 0x1p27); }

/// log(1 + excess), which for a huge x is log(2 x), without the overflow.
static Tensor inverseHyperbolic(const Tensor &x, const Tensor &excess) {
  Tensor logarithm = select(isHuge(x), x, x.filled(1)).map<LogOp>();
  return select(isHuge(x), logarithm + std::numbers::ln2, excess.map<Log1pOp>());
}

Tensor AsinhOp::decompose(Decomposer &in) {
  Tensor x = in(getInput()).widened(), isNegative = x.is(Predicate::Lt, 0);
  Tensor size = negateIf(isNegative, x), small = select(isHuge(size), x.filled(0), size);
  Tensor square = small * small, excess = small + square / ((square + 1).map<SqrtOp>() + 1);
  return negateIf(isNegative, inverseHyperbolic(size, excess)).to(elementOf(*this));
}

Tensor AcoshOp::decompose(Decomposer &in) {
  Tensor x = in(getInput()).widened(), size = x.map<AbsOp>(), below = x - 1, above = x + 1;
  Tensor slope = select(isHuge(size), 1 / size, (below * above).map<RsqrtOp>());
  Tensor excess = below + below.map<SqrtOp>() * above.map<SqrtOp>();
  return withSlope(inverseHyperbolic(x, excess), x, slope).to(elementOf(*this));
}

Tensor AtanhOp::decompose(Decomposer &in) {
  Tensor x = in(getInput()).widened();
  return ((x.map<Log1pOp>() - (-x).map<Log1pOp>()) * 0.5).to(elementOf(*this));
}

} // namespace autopar::ap
