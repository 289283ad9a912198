// Each elementwise op's code, gradient and folds. Its rule is in its TableGen entry.

#include "autopar/Dialect/Ops.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <numbers>

namespace autopar::ap {

// Functions of one number

Value NegOp::emit(Arithmetic &b, ValueRange x) {
  return b.isFloat() ? b.make<arith::NegFOp>(x[0]) : b.make<arith::SubIOp>(b.constant(0), x[0]);
}
Tensors NegOp::buildGradient(const Backward &at) { return {-at.gradient}; }

Value AbsOp::emit(Arithmetic &b, ValueRange x) {
  if (b.isUnsigned())
    return x[0];
  return b.isFloat() ? b.make<math::AbsFOp>(x[0]) : b.make<math::AbsIOp>(x[0]);
}
Tensors AbsOp::buildGradient(const Backward &at) {
  return {at.gradient * at.operands[0].map<SignOp>()};
}

Value SignOp::emit(Arithmetic &b, ValueRange x) {
  Value zero = b.constant(0);
  return b.select(b.compare(Predicate::Gt, x[0], zero), b.constant(1),
                  b.select(b.compare(Predicate::Lt, x[0], zero), b.constant(-1), zero));
}

Value ExpOp::emit(Arithmetic &b, ValueRange x) { return b.make<math::ExpOp>(x[0]); }
Tensors ExpOp::buildGradient(const Backward &at) { return {at.gradient * at.results[0]}; }

Value Expm1Op::emit(Arithmetic &b, ValueRange x) { return b.make<math::ExpM1Op>(x[0]); }
Tensors Expm1Op::buildGradient(const Backward &at) { return {at.gradient * (at.results[0] + 1)}; }

Value LogOp::emit(Arithmetic &b, ValueRange x) { return b.make<math::LogOp>(x[0]); }
Tensors LogOp::buildGradient(const Backward &at) { return {at.gradient / at.operands[0]}; }

Value Log1pOp::emit(Arithmetic &b, ValueRange x) { return b.make<math::Log1pOp>(x[0]); }
Tensors Log1pOp::buildGradient(const Backward &at) { return {at.gradient / (at.operands[0] + 1)}; }

Value SqrtOp::emit(Arithmetic &b, ValueRange x) { return b.make<math::SqrtOp>(x[0]); }
Tensors SqrtOp::buildGradient(const Backward &at) { return {at.gradient / (at.results[0] * 2)}; }

Value RsqrtOp::emit(Arithmetic &b, ValueRange x) {
  return b.make<arith::DivFOp>(b.constant(1), b.make<math::SqrtOp>(x[0]));
}
Tensors RsqrtOp::buildGradient(const Backward &at) {
  const Tensor &y = at.results[0];
  return {at.gradient * -0.5 * y * y * y};
}

Value TanhOp::emit(Arithmetic &b, ValueRange x) {
  using Flags = arith::FastMathFlags;
  return b.make<math::TanhOp>(x[0], getApproximate() ? Flags::afn : Flags::none);
}
Tensors TanhOp::buildGradient(const Backward &at) {
  return {at.gradient * (1 - at.results[0] * at.results[0])};
}

Value LogisticOp::emit(Arithmetic &b, ValueRange x) {
  Value one = b.constant(1);
  Value power = b.make<math::ExpOp>(b.make<arith::NegFOp>(x[0]));
  return b.make<arith::DivFOp>(one, b.make<arith::AddFOp>(one, power));
}
Tensors LogisticOp::buildGradient(const Backward &at) {
  return {at.gradient * at.results[0] * (1 - at.results[0])};
}

Value ErfOp::emit(Arithmetic &b, ValueRange x) { return b.make<math::ErfOp>(x[0]); }
Tensors ErfOp::buildGradient(const Backward &at) {
  const Tensor &x = at.operands[0];
  return {at.gradient * (-(x * x)).map<ExpOp>() * (2 * std::numbers::inv_sqrtpi)};
}

Value FloorOp::emit(Arithmetic &b, ValueRange x) { return b.make<math::FloorOp>(x[0]); }
Value CeilOp::emit(Arithmetic &b, ValueRange x) { return b.make<math::CeilOp>(x[0]); }
Value RoundOp::emit(Arithmetic &b, ValueRange x) { return b.make<math::RoundEvenOp>(x[0]); }

// A step function has a gradient, of zero: the optimizer still decays what lies behind it.
Tensors SignOp::buildGradient(const Backward &at) { return {at.gradient.filled(0)}; }
Tensors FloorOp::buildGradient(const Backward &at) { return {at.gradient.filled(0)}; }
Tensors CeilOp::buildGradient(const Backward &at) { return {at.gradient.filled(0)}; }
Tensors RoundOp::buildGradient(const Backward &at) { return {at.gradient.filled(0)}; }

Value StopGradientOp::emit(Arithmetic &, ValueRange x) { return x[0]; }
Tensors StopGradientOp::buildGradient(const Backward &) { return {}; }
Tensors StopGradientOp::localize(Localizer &local) { return local.operands; }

Value StraightThroughOp::emit(Arithmetic &, ValueRange x) { return x[0]; }
Tensors StraightThroughOp::buildGradient(const Backward &at) { return {{}, at.gradient}; }
Tensors StraightThroughOp::localize(Localizer &local) { return {local.operands[0]}; }

Value ConvertOp::emit(Arithmetic &b, ValueRange x) {
  return b.convert(x[0], getType().getElementType());
}
Tensors ConvertOp::buildGradient(const Backward &at) {
  return {at.gradient.to(at.operands[0].element())};
}
OpFoldResult ConvertOp::fold(FoldAdaptor adaptor) {
  if (getInput().getType() == getType())
    return getInput();
  std::optional<double> value = getSplat(adaptor.getInput());
  Type element = getType().getElementType();
  if (!value)
    return nullptr;
  if (element.isInteger(1))
    return DenseElementsAttr::get(getType(), *value != 0);
  auto folded = DenseElementsAttr::get(getType(), Attribute(getScalarAttr(element, *value)));
  // Between integer types, a value that does not fit wraps rather than saturates.
  return element.isFloat() || getSplat(folded) == value ? folded : nullptr;
}

// Functions of two numbers

/// The operand that remains if the other is the op's identity.
static OpFoldResult foldIdentity(Operation *op, ArrayRef<Attribute> constants, double identity,
                                 bool commutes = true) {
  if (getSplat(constants[1]) == identity)
    return op->getOperand(0);
  if (commutes && getSplat(constants[0]) == identity)
    return op->getOperand(1);
  return nullptr;
}

Value AddOp::emit(Arithmetic &b, ValueRange x) { return b.combine(Combiner::Sum, x[0], x[1]); }
Tensors AddOp::buildGradient(const Backward &at) { return {at.gradient, at.gradient}; }
OpFoldResult AddOp::fold(FoldAdaptor x) { return foldIdentity(*this, x.getOperands(), 0); }

Value SubOp::emit(Arithmetic &b, ValueRange x) {
  return b.choose<arith::SubFOp, arith::SubIOp>(x[0], x[1]);
}
Tensors SubOp::buildGradient(const Backward &at) { return {at.gradient, -at.gradient}; }
OpFoldResult SubOp::fold(FoldAdaptor x) { return foldIdentity(*this, x.getOperands(), 0, false); }

Value MulOp::emit(Arithmetic &b, ValueRange x) {
  return b.choose<arith::MulFOp, arith::MulIOp>(x[0], x[1]);
}
Tensors MulOp::buildGradient(const Backward &at) {
  return {at.gradient * at.operands[1], at.gradient * at.operands[0]};
}
OpFoldResult MulOp::fold(FoldAdaptor x) { return foldIdentity(*this, x.getOperands(), 1); }

/// Integer division traps on 0 and on the least number over -1, so those lanes divide by 1.
static Value getSafeDivisor(Arithmetic &b, Value y) {
  Value traps = b.compare(Predicate::Eq, y, b.constant(0));
  if (!b.isUnsigned())
    traps = b.make<arith::OrIOp>(traps, b.compare(Predicate::Eq, y, b.constant(-1)));
  return b.select(traps, b.constant(1), y);
}

Value DivOp::emit(Arithmetic &b, ValueRange x) {
  if (b.isFloat())
    return b.make<arith::DivFOp>(x[0], x[1]);
  Value divisor = getSafeDivisor(b, x[1]);
  Value quotient = b.choose<arith::DivFOp, arith::DivSIOp, arith::DivUIOp>(x[0], divisor);
  return b.select(b.compare(Predicate::Eq, divisor, x[1]), quotient,
                  b.make<arith::MulIOp>(x[0], x[1]));
}
Tensors DivOp::buildGradient(const Backward &at) {
  Tensor scaled = at.gradient / at.operands[1];
  return {scaled, -(scaled * at.results[0])};
}
OpFoldResult DivOp::fold(FoldAdaptor x) { return foldIdentity(*this, x.getOperands(), 1, false); }

Value RemOp::emit(Arithmetic &b, ValueRange x) {
  return b.choose<arith::RemFOp, arith::RemSIOp, arith::RemUIOp>(
      x[0], b.isFloat() ? x[1] : getSafeDivisor(b, x[1]));
}
Tensors RemOp::buildGradient(const Backward &at) {
  Tensor quotient = ((at.operands[0] - at.results[0]) / at.operands[1]).map<RoundOp>();
  return {at.gradient, -(at.gradient * quotient)};
}

/// An operand gets nothing where it `loses`, and half where it ties.
static Tensors shareWithWinner(const Backward &at, Predicate loses) {
  const Tensor &x = at.operands[0], &y = at.operands[1];
  Tensor share = select(x.is(Predicate::Eq, y), at.gradient * 0.5, at.gradient);
  Tensor zero = share.filled(0);
  return {select(x.is(loses, y), zero, share), select(y.is(loses, x), zero, share)};
}

Value MaxOp::emit(Arithmetic &b, ValueRange x) { return b.combine(Combiner::Max, x[0], x[1]); }
Tensors MaxOp::buildGradient(const Backward &at) { return shareWithWinner(at, Predicate::Lt); }

Value MinOp::emit(Arithmetic &b, ValueRange x) { return b.combine(Combiner::Min, x[0], x[1]); }
Tensors MinOp::buildGradient(const Backward &at) { return shareWithWinner(at, Predicate::Gt); }

Value PowOp::emit(Arithmetic &b, ValueRange x) { return b.make<math::PowFOp>(x[0], x[1]); }
Tensors PowOp::buildGradient(const Backward &at) {
  const Tensor &x = at.operands[0], &y = at.operands[1];
  Tensor slope = y * x.map<PowOp>(y - 1);
  Tensor isRegular = x.is(Predicate::Ne, 0) | y.is(Predicate::Lt, 0);
  return {where(y.is(Predicate::Ne, 0), at.gradient * slope),
          at.gradient * where(isRegular, at.results[0] * x.map<LogOp>())};
}

/// Small integer powers become multiplications, and halves become roots.
LogicalResult PowOp::canonicalize(PowOp op, PatternRewriter &rewriter) {
  std::optional<double> exponent = getSplat(op.getRhs());
  if (!exponent || !llvm::is_contained({0.5, 1.0, 2.0, 3.0, 4.0}, std::abs(*exponent)))
    return failure();
  return rebuild(op, rewriter, [&](TensorBuilder &builder) {
    Tensor x = Tensor(builder, op.getLhs()).widened(), power = x;
    if (std::abs(*exponent) == 0.5) {
      power = *exponent > 0 ? x.map<SqrtOp>() : x.map<RsqrtOp>();
    } else {
      for (int count = 1; count < std::abs(*exponent); ++count)
        power = power * x;
      if (*exponent < 0)
        power = 1 / power;
    }
    return power.to(op.getType().getElementType());
  });
}

// Logic

Value NotOp::emit(Arithmetic &b, ValueRange x) {
  return b.make<arith::XOrIOp>(x[0], b.integer(-1));
}
Value AndOp::emit(Arithmetic &b, ValueRange x) { return b.make<arith::AndIOp>(x[0], x[1]); }
Value OrOp::emit(Arithmetic &b, ValueRange x) { return b.make<arith::OrIOp>(x[0], x[1]); }
Value XorOp::emit(Arithmetic &b, ValueRange x) { return b.make<arith::XOrIOp>(x[0], x[1]); }
Value CompareOp::emit(Arithmetic &b, ValueRange x) { return b.compare(getPredicate(), x[0], x[1]); }

OpFoldResult AndOp::fold(FoldAdaptor x) {
  return foldIdentity(*this, x.getOperands(), elementOf(*this).isInteger(1) ? 1 : -1);
}
OpFoldResult OrOp::fold(FoldAdaptor x) { return foldIdentity(*this, x.getOperands(), 0); }

Tensors NotOp::buildGradient(const Backward &) { return {}; }
Tensors AndOp::buildGradient(const Backward &) { return {}; }
Tensors OrOp::buildGradient(const Backward &) { return {}; }
Tensors XorOp::buildGradient(const Backward &) { return {}; }
Tensors CompareOp::buildGradient(const Backward &) { return {}; }

Value SelectOp::emit(Arithmetic &b, ValueRange x) { return b.select(x[0], x[1], x[2]); }
Tensors SelectOp::buildGradient(const Backward &at) {
  const Tensor &condition = at.operands[0];
  Tensor zero = at.gradient.filled(0);
  return {{}, select(condition, at.gradient, zero), select(condition, zero, at.gradient)};
}
OpFoldResult SelectOp::fold(FoldAdaptor adaptor) {
  if (std::optional<double> condition = getSplat(adaptor.getCondition()))
    return *condition != 0 ? getOnTrue() : getOnFalse();
  return getOnTrue() == getOnFalse() ? getOnTrue() : nullptr;
}

} // namespace autopar::ap
