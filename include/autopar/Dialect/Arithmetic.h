#ifndef AUTOPAR_DIALECT_ARITHMETIC_H
#define AUTOPAR_DIALECT_ARITHMETIC_H

#include "autopar/Dialect/Tensor.h"

namespace autopar {

/// Builds arith and math ops on `lanes` elements of one type at once: on scalars if `lanes` is 1,
/// else on vectors. In registers, f16 and bf16 are f32, and ui8 is i8.
class Arithmetic {
public:
  Arithmetic(ImplicitLocOpBuilder &builder, Type element, int64_t lanes)
      : builder(builder), element(element), lanes(lanes) {}

  /// The same lanes of another type.
  Arithmetic of(Type other) const { return {builder, other, lanes}; }
  ImplicitLocOpBuilder &getBuilder() const { return builder; }
  Type getElement() const { return element; }
  bool isFloat() const { return element.isFloat(); }
  bool isUnsigned() const { return element.isUnsignedInteger() || element.isInteger(1); }

  /// `scalar` itself, or a vector of it.
  Type shaped(Type scalar) const;
  Type getRegisterType() const;
  /// Booleans are bytes in memory.
  Type getMemoryType() const;

  template <typename Op, typename... Arguments>
  Value make(Arguments &&...arguments) const {
    return Op::create(builder, std::forward<Arguments>(arguments)...);
  }
  template <typename FloatOp, typename SignedOp, typename UnsignedOp = SignedOp>
  Value choose(Value x, Value y) const {
    if (isFloat())
      return make<FloatOp>(x, y);
    return isUnsigned() ? make<UnsignedOp>(x, y) : make<SignedOp>(x, y);
  }

  Value constant(TypedAttr value) const;
  Value constant(double value) const { return constant(getScalarAttr(element, value)); }
  Value integer(int64_t value) const;
  Value compare(Predicate predicate, Value x, Value y) const;
  Value select(Value condition, Value onTrue, Value onFalse) const;
  /// The maximum and the minimum propagate NaN.
  Value combine(Combiner combiner, Value x, Value y) const;
  /// As ap.convert, but for the rounding to f16 or bf16.
  Value convert(Value x, Type to) const;

  Value toMemory(Value x) const;
  Value fromMemory(Value x) const;
  /// Drops the precision that a register has beyond the type's, so that a value is the same
  /// whether it is stored or recomputed.
  Value round(Value x) const;

private:
  ImplicitLocOpBuilder &builder;
  Type element;
  int64_t lanes;
};

/// The result of a reduction over no elements.
double getIdentity(Combiner combiner);

} // namespace autopar

#endif // AUTOPAR_DIALECT_ARITHMETIC_H
