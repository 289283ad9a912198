// Sine and cosine. MLIR's f32 polynomials lose a digit for every digit of the angle, and near a
// zero they are accurate in absolute terms only, which makes a tangent or a sinc wrong.

#include "autopar/Dialect/Ops.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <numbers>

namespace autopar::ap {
namespace {

/// 2 / pi as `high` + `low`, for angles from `least` up. Such an f32 is a multiple of
/// `least` / 2^23, so the leading bits of 2 / pi add only whole turns, and are left out (Payne and
/// Hanek). The product then stays below 2^46, and its fraction is right to 2^-60.
struct Factor {
  double least, high, low;
};
constexpr std::array<Factor, 5> factors{{{0, 0x1.45f306dc9c883p-1, -0x1.6b01ec5417056p-55},
                                         {0x1p44, 0x1.b727220a94fe1p-23, 0x1.d5f47d4d37703p-78},
                                         {0x1p65, 0x1.1054a7f09d5f4p-42, 0x1.f534ddc0db629p-96},
                                         {0x1p86, 0x1.fc2757d1f534ep-64, -0x1.1f924eb53361ep-119},
                                         {0x1p107, 0x1.7d1f534ddc0dbp-84, 0x1.8a5664f10e410p-138}}};

/// An angle as an i32 count of quarter turns, and an f32 rest of about [-pi / 4, pi / 4].
struct Angle {
  Value quarters, rest;
};

Angle reduce(const Arithmetic &b, Value angle) {
  ImplicitLocOpBuilder &builder = b.getBuilder();
  Arithmetic wide = b.of(builder.getF64Type()), bits = b.of(builder.getI64Type());
  Value x = b.convert(angle, wide.getElement()), size = b.make<math::AbsFOp>(angle);
  Value high = wide.constant(factors[0].high), low = wide.constant(factors[0].low);
  for (const Factor &factor : llvm::drop_begin(factors)) {
    Value applies = b.compare(Predicate::Ge, size, b.constant(factor.least));
    high = b.select(applies, wide.constant(factor.high), high);
    low = b.select(applies, wide.constant(factor.low), low);
  }
  // Adding this rounds to an integer, which the sum then holds in its low bits.
  Value shift = wide.constant(0x1.8p52);
  Value shifted = b.make<math::FmaOp>(x, high, shift);
  Value rest = b.make<math::FmaOp>(x, high, b.make<arith::SubFOp>(shift, shifted));
  rest = b.make<math::FmaOp>(x, low, rest);
  rest = b.make<arith::MulFOp>(rest, wide.constant(std::numbers::pi / 2));
  return {
      bits.convert(b.make<arith::BitcastOp>(bits.getRegisterType(), shifted), builder.getI32Type()),
      wide.convert(rest, b.getElement())};
}

/// The coefficients start with the highest power's.
Value evaluatePolynomial(const Arithmetic &b, Value x, ArrayRef<double> coefficients) {
  Value sum = b.constant(coefficients.front());
  for (double coefficient : coefficients.drop_front())
    sum = b.make<math::FmaOp>(sum, x, b.constant(coefficient));
  return sum;
}

/// sin(x + `quarters` * pi / 2) in f32, from Taylor's series around the nearest quarter turn.
Value emitSine(const Arithmetic &given, Value x, int64_t quarters) {
  ImplicitLocOpBuilder &builder = given.getBuilder();
  Arithmetic b = given.of(builder.getF32Type()), word = given.of(builder.getI32Type());
  Angle angle = reduce(b, x);
  Value square = b.make<arith::MulFOp>(angle.rest, angle.rest);
  Value sine = b.make<math::FmaOp>(
      evaluatePolynomial(b, square, {1. / 362880, -1. / 5040, 1. / 120, -1. / 6}),
      b.make<arith::MulFOp>(square, angle.rest), angle.rest);
  Value cosine =
      evaluatePolynomial(b, square, {-1. / 3628800, 1. / 40320, -1. / 720, 1. / 24, -0.5, 1});
  Value quadrant = b.make<arith::AddIOp>(angle.quarters, word.integer(quarters));
  auto has = [&](int64_t bit) {
    return word.compare(Predicate::Ne, b.make<arith::AndIOp>(quadrant, word.integer(bit)),
                        word.integer(0));
  };
  Value result = b.select(has(1), cosine, sine);
  return b.select(has(2), b.make<arith::NegFOp>(result), result);
}

} // namespace

Value SinOp::emit(Arithmetic &b, ValueRange x) {
  if (b.getElement().isF64())
    return b.make<math::SinOp>(x[0]);
  // A zero keeps its sign.
  Value isZero = b.compare(Predicate::Eq, x[0], b.constant(0));
  return b.select(isZero, x[0], emitSine(b, x[0], 0));
}
Tensors SinOp::buildGradient(const Backward &at) {
  return {at.gradient * at.operands[0].map<CosOp>()};
}

Value CosOp::emit(Arithmetic &b, ValueRange x) {
  return b.getElement().isF64() ? b.make<math::CosOp>(x[0]) : emitSine(b, x[0], 1);
}
Tensors CosOp::buildGradient(const Backward &at) {
  return {-(at.gradient * at.operands[0].map<SinOp>())};
}

} // namespace autopar::ap
