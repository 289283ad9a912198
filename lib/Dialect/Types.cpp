#include "autopar/Dialect/Types.h"

#include "mlir/IR/Matchers.h"

namespace autopar {

bool isTensorOf(Type type, Elements elements) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || !tensor.hasStaticShape() || tensor.getEncoding())
    return false;
  constexpr double mostElements = 0x1p48;
  double count = 1;
  for (int64_t size : tensor.getShape())
    count *= static_cast<double>(std::max<int64_t>(size, 1));
  if (count > mostElements)
    return false;

  Type element = tensor.getElementType();
  bool isFloat = element.isF16() || element.isBF16() || element.isF32() || element.isF64();
  bool isBoolean = element.isSignlessInteger(1);
  bool isInteger = llvm::any_of(std::array{8, 16, 32, 64}, [&](int width) {
    return element.isSignlessInteger(width) || element.isUnsignedInteger(width);
  });
  switch (elements) {
  case Elements::Any:
    return isFloat || isInteger || isBoolean;
  case Elements::Number:
    return isFloat || isInteger;
  case Elements::Float:
    return isFloat;
  case Elements::Bits:
    return isInteger || isBoolean;
  case Elements::Boolean:
    return isBoolean;
  case Elements::Index:
    return element.isSignlessInteger(64);
  }
  return false;
}

Type getBooleansLike(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? tensor.clone(IntegerType::get(type.getContext(), 1)) : type;
}

int64_t getByteWidth(Type element) { return (element.getIntOrFloatBitWidth() + 7) / 8; }

Type getAccumulatorType(Type element) {
  return element.isF16() || element.isBF16() ? Float32Type::get(element.getContext()) : element;
}

static bool isUnsigned(Type element) { return element.isUnsignedInteger() || element.isInteger(1); }

TypedAttr getScalarAttr(Type element, double value) {
  if (isa<FloatType>(element))
    return FloatAttr::get(element, value);
  llvm::APSInt number(element.getIntOrFloatBitWidth(), isUnsigned(element));
  bool isExact = false;
  APFloat(value).convertToInteger(number, APFloat::rmTowardZero, &isExact);
  return IntegerAttr::get(element, number);
}

std::optional<double> getSplat(Attribute constant) {
  auto splat = dyn_cast_if_present<SplatElementsAttr>(constant);
  if (!splat)
    return std::nullopt;
  if (isa<FloatType>(splat.getElementType()))
    return FloatAttr::getValueAsDouble(splat.getSplatValue<APFloat>());
  APInt bits = splat.getSplatValue<APInt>();
  // A larger integer has no exact double.
  bool isSigned = !isUnsigned(splat.getElementType());
  if ((isSigned ? bits.getSignificantBits() : bits.getActiveBits()) > 53)
    return std::nullopt;
  return bits.roundToDouble(isSigned);
}

std::optional<double> getSplat(Value value) {
  Attribute constant;
  return matchPattern(value, m_Constant(&constant)) ? getSplat(constant) : std::nullopt;
}

} // namespace autopar
