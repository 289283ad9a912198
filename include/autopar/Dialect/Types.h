#ifndef AUTOPAR_DIALECT_TYPES_H
#define AUTOPAR_DIALECT_TYPES_H

#include "autopar/Sharding/Layout.h"
#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/IR/Value.h"
#include "llvm/ADT/StringExtras.h"

namespace autopar {

// The compiler is written in MLIR's vocabulary.
using namespace mlir;

enum class Elements : uint8_t { Any, Number, Float, Bits, Boolean, Index };

/// Whether `type` is a plain static tensor of such elements, small enough for 64-bit byte counts.
bool isTensorOf(Type type, Elements elements);
Type getBooleansLike(Type type);

inline RankedTensorType getTensorType(Value value) {
  return cast<RankedTensorType>(value.getType());
}
inline ArrayRef<int64_t> shapeOf(Value value) { return getTensorType(value).getShape(); }
inline int64_t rankOf(Value value) { return getTensorType(value).getRank(); }
inline int64_t sizeOf(Value value) { return getTensorType(value).getNumElements(); }
inline Type elementOf(Value value) { return getTensorType(value).getElementType(); }

/// A boolean takes a byte.
int64_t getByteWidth(Type element);
inline int64_t bytesOf(Value value) { return sizeOf(value) * getByteWidth(elementOf(value)); }

/// f32 for f16 and bf16, else `element` itself.
Type getAccumulatorType(Type element);

/// `value` as a scalar of type `element`. Infinities become an integer type's extremes.
TypedAttr getScalarAttr(Type element, double value);

/// The value of a constant whose elements are all equal.
std::optional<double> getSplat(Attribute constant);
std::optional<double> getSplat(Value value);

} // namespace autopar

#endif // AUTOPAR_DIALECT_TYPES_H
