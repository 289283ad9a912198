#include "autopar/Dialect/Arithmetic.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <cmath>

namespace autopar {

static Type getSignless(Type element) {
  return element.isFloat()
             ? element
             : IntegerType::get(element.getContext(), element.getIntOrFloatBitWidth());
}

Type Arithmetic::shaped(Type scalar) const {
  return lanes == 1 ? scalar : VectorType::get({lanes}, scalar);
}

Type Arithmetic::getRegisterType() const {
  return shaped(getSignless(getAccumulatorType(element)));
}

Type Arithmetic::getMemoryType() const {
  if (element.isFloat() && !element.isBF16())
    return shaped(element);
  return shaped(builder.getIntegerType(8 * getByteWidth(element)));
}

Value Arithmetic::constant(TypedAttr value) const {
  Type scalar = getSignless(getAccumulatorType(element));
  TypedAttr held;
  if (auto number = dyn_cast<FloatAttr>(value))
    held = FloatAttr::get(scalar, number.getValueAsDouble());
  else
    held = IntegerAttr::get(scalar, cast<IntegerAttr>(value).getValue());
  if (lanes > 1)
    held = DenseElementsAttr::get(cast<ShapedType>(getRegisterType()), Attribute(held));
  return make<arith::ConstantOp>(held);
}

Value Arithmetic::integer(int64_t value) const {
  APInt bits = APInt(64, value, /*isSigned=*/true).trunc(element.getIntOrFloatBitWidth());
  return constant(IntegerAttr::get(element, bits));
}

Value Arithmetic::compare(Predicate predicate, Value x, Value y) const {
  using F = arith::CmpFPredicate;
  using I = arith::CmpIPredicate;
  static constexpr std::array floats{F::OEQ, F::UNE, F::OLT, F::OLE, F::OGT, F::OGE};
  static constexpr std::array signeds{I::eq, I::ne, I::slt, I::sle, I::sgt, I::sge};
  static constexpr std::array unsigneds{I::eq, I::ne, I::ult, I::ule, I::ugt, I::uge};
  auto number = static_cast<size_t>(predicate);
  if (isFloat())
    return make<arith::CmpFOp>(floats[number], x, y);
  return make<arith::CmpIOp>((isUnsigned() ? unsigneds : signeds)[number], x, y);
}

Value Arithmetic::select(Value condition, Value onTrue, Value onFalse) const {
  return make<arith::SelectOp>(condition, onTrue, onFalse);
}

Value Arithmetic::combine(Combiner combiner, Value x, Value y) const {
  if (combiner == Combiner::Sum)
    return choose<arith::AddFOp, arith::AddIOp>(x, y);
  // Cheaper than arith.maximumf, which also orders the two zeros.
  Value keep = compare(combiner == Combiner::Max ? Predicate::Gt : Predicate::Lt, x, y);
  if (isFloat())
    keep = make<arith::OrIOp>(keep, compare(Predicate::Ne, x, x));
  return select(keep, x, y);
}

Value Arithmetic::convert(Value x, Type to) const {
  Arithmetic target = of(to);
  Type type = target.getRegisterType();
  if (to.isInteger(1))
    return compare(Predicate::Ne, x, constant(0));
  if (type == x.getType())
    return x;
  unsigned width = getElementTypeOrSelf(type).getIntOrFloatBitWidth();
  bool widens = width > getElementTypeOrSelf(x).getIntOrFloatBitWidth();
  if (isFloat() && target.isFloat())
    return widens ? make<arith::ExtFOp>(type, x) : make<arith::TruncFOp>(type, x);
  if (target.isFloat())
    return isUnsigned() ? make<arith::UIToFPOp>(type, x) : make<arith::SIToFPOp>(type, x);
  if (!isFloat()) {
    if (!widens)
      return make<arith::TruncIOp>(type, x);
    return isUnsigned() ? make<arith::ExtUIOp>(type, x) : make<arith::ExtSIOp>(type, x);
  }

  // The conversion is undefined out of range, so those lanes take another value.
  Arithmetic wide = of(getAccumulatorType(element));
  double above = std::ldexp(1, static_cast<int>(target.isUnsigned() ? width : width - 1));
  Value result =
      target.isUnsigned() ? make<arith::FPToUIOp>(type, x) : make<arith::FPToSIOp>(type, x);
  result =
      select(compare(Predicate::Ge, x, wide.constant(above)), target.constant(INFINITY), result);
  result = select(compare(Predicate::Le, x, wide.constant(target.isUnsigned() ? 0 : -above)),
                  target.constant(-INFINITY), result);
  return select(compare(Predicate::Ne, x, x), target.constant(0), result);
}

Value Arithmetic::toMemory(Value x) const {
  if (element.isInteger(1))
    return make<arith::ExtUIOp>(getMemoryType(), x);
  if (element.isF16())
    return make<arith::TruncFOp>(getMemoryType(), x);
  if (!element.isBF16())
    return x;
  return make<arith::BitcastOp>(getMemoryType(), make<arith::TruncFOp>(shaped(element), x));
}

Value Arithmetic::fromMemory(Value x) const {
  if (element.isInteger(1))
    return compare(Predicate::Ne, x, of(builder.getI8Type()).integer(0));
  if (element.isF16())
    return make<arith::ExtFOp>(getRegisterType(), x);
  if (!element.isBF16())
    return x;
  // bf16 is the upper half of an f32.
  Arithmetic word = of(builder.getI32Type());
  Value bits = make<arith::ExtUIOp>(word.getRegisterType(), x);
  return make<arith::BitcastOp>(getRegisterType(), make<arith::ShLIOp>(bits, word.integer(16)));
}

Value Arithmetic::round(Value x) const {
  return getAccumulatorType(element) == element ? x : fromMemory(toMemory(x));
}

double getIdentity(Combiner combiner) {
  if (combiner == Combiner::Sum)
    return 0;
  return combiner == Combiner::Max ? -INFINITY : INFINITY;
}

} // namespace autopar
