#include "NarrowTypes.h"

#include <cmath>

namespace autopar::onnx {

const NarrowType *NarrowType::find(int64_t code) {
  static const NarrowType types[] = {{17, 8, true, &APFloat::Float8E4M3FN()},
                                     {18, 8, true, &APFloat::Float8E4M3FNUZ()},
                                     {19, 8, true, &APFloat::Float8E5M2()},
                                     {20, 8, true, &APFloat::Float8E5M2FNUZ()},
                                     {21, 4, false},
                                     {22, 4, true},
                                     {23, 4, true, &APFloat::Float4E2M1FN()},
                                     {24, 8, false, &APFloat::Float8E8M0FNU()},
                                     {25, 2, false},
                                     {26, 2, true},
                                     {27, 6, true, &APFloat::Float6E2M3FN()},
                                     {28, 6, true, &APFloat::Float6E3M2FN()}};
  const NarrowType *found =
      llvm::find_if(types, [&](const NarrowType &type) { return type.code == code; });
  return found == std::end(types) ? nullptr : found;
}

Type NarrowType::getHolder(MLIRContext *context) const {
  if (semantics)
    return BFloat16Type::get(context);
  return IntegerType::get(context, 8, isSigned ? IntegerType::Signless : IntegerType::Unsigned);
}

double NarrowType::getLargest() const {
  if (semantics)
    return FloatAttr::getValueAsDouble(APFloat::getLargest(*semantics));
  return (1 << (isSigned ? bits - 1 : bits)) - 1;
}

double NarrowType::getLeast() const { return !isSigned ? 0 : -getLargest() - (semantics ? 0 : 1); }

std::string NarrowType::unpack(StringRef packed, int64_t count, int stride) const {
  SmallVector<uint16_t, 256> held;
  for (uint64_t pattern = 0; pattern < 1U << bits; ++pattern) {
    APInt number(bits, pattern);
    if (semantics) {
      APFloat stored(*semantics, number);
      APFloat value(stored.isNaN() ? NAN : FloatAttr::getValueAsDouble(stored));
      bool losesInfo = false;
      value.convert(APFloat::BFloat(), APFloat::rmNearestTiesToEven, &losesInfo);
      number = value.bitcastToAPInt();
    }
    held.push_back((isSigned ? number.sext(16) : number.zext(16)).getZExtValue());
  }
  size_t width = semantics ? 2 : 1;
  std::string bytes(count * width, '\0');
  for (int64_t place = 0; place < count; ++place) {
    StringRef pair = packed.substr(place * stride / 8, 2);
    uint16_t word = 0;
    std::memcpy(&word, pair.data(), pair.size());
    std::memcpy(&bytes[place * width], &held[(word >> place * stride % 8) % held.size()], width);
  }
  return bytes;
}

/// The largest power of two up to `size`, with an exponent in the type's normal range or just
/// above.
static Tensor findPowerBelow(const Tensor &size, const llvm::fltSemantics &semantics) {
  int least = APFloat::semanticsMinExponent(semantics);
  Tensor power = size.filled(std::ldexp(1, least));
  for (uint64_t step = llvm::bit_floor<uint64_t>(APFloat::semanticsMaxExponent(semantics) - least);
       step > 0; step /= 2) {
    Tensor higher = power * std::ldexp(1, static_cast<int>(step));
    power = select(size.is(Predicate::Ge, higher), higher, power);
  }
  return power;
}

Tensor NarrowType::convert(const Tensor &x, bool saturates, StringRef rounding) const {
  Builder &builder = x.getBuilder();
  Type holder = getHolder(builder.getContext());
  if (!semantics) {
    Tensor whole = x.to(builder.getI64Type()), above = whole - getLeast();
    Tensor wrapped = (above & above.filled((1 << bits) - 1)) + getLeast();
    // ONNX leaves a float out of range undefined, and its reference gives 0.
    return (x.element().isFloat() ? where(wrapped.is(Predicate::Eq, whole), whole) : wrapped)
        .to(holder);
  }
  // The unsigned type's range reaches into the subnormal numbers of f32.
  Tensor wide =
      x.to(isSigned && !x.element().isF64() ? builder.getF32Type() : builder.getF64Type());
  Tensor size = wide.map<ap::AbsOp>(), power = findPowerBelow(size, *semantics), rounded;
  if (isSigned) {
    Tensor step = power * std::ldexp(2, -static_cast<int>(APFloat::semanticsPrecision(*semantics)));
    rounded = (wide / step).map<ap::RoundOp>() * step;
  } else {
    Tensor goesUp = rounding == "up"        ? size.is(Predicate::Gt, power)
                    : rounding == "nearest" ? size.is(Predicate::Ge, power * 1.5)
                                            : size.is(Predicate::Lt, 0);
    rounded = select(size.is(Predicate::Eq, size), select(goesUp, power * 2, power), size);
  }
  double beyond = saturates || !APFloat::semanticsHasNaN(*semantics) ? getLargest()
                  : APFloat::semanticsHasInf(*semantics)             ? INFINITY
                                                                     : NAN;
  rounded = select(rounded.map<ap::AbsOp>().is(Predicate::Gt, getLargest()),
                   rounded.map<ap::SignOp>() * beyond, rounded);
  if (!APFloat::semanticsHasNaN(*semantics))
    rounded = where(rounded.is(Predicate::Eq, rounded), rounded);
  if (isSigned && !APFloat::getZero(*semantics, /*Negative=*/true).isNegative())
    rounded = where(rounded.is(Predicate::Ne, 0), rounded);
  return rounded.map<ap::StraightThroughOp>(wide).to(holder);
}

} // namespace autopar::onnx
