#ifndef AUTOPAR_LIB_IMPORT_ARRAY_H
#define AUTOPAR_LIB_IMPORT_ARRAY_H

#include "Support.h"

namespace autopar::importer {

/// Holds every value of every element type exactly.
using Number = long double;
static_assert(std::numeric_limits<Number>::digits >= 64);

/// A tensor whose elements are known at import, in row-major order.
struct Array {
  RankedTensorType type;
  std::vector<Number> values;

  static Array fromBytes(RankedTensorType type, StringRef bytes);
  Number &at(ArrayRef<int64_t> index);
  Number at(ArrayRef<int64_t> index) const { return const_cast<Array *>(this)->at(index); }
};

Number toNumber(const APFloat &value);
Number toNumber(const APInt &value, Type element);
/// Rounds to a floating-point type.
APFloat toFloat(Number value, Type element);

/// Visits the indices of a shape in row-major order.
void forEachIndex(ArrayRef<int64_t> shape, function_ref<void(ArrayRef<int64_t>)> visit);

/// Exporters store masks and positions in full. This finds their broadcasts and iotas again, which
/// the sharding rules can split.
Tensor buildConstant(TensorBuilder &builder, const Array &array);
Tensor buildIntegers(TensorBuilder &builder, ArrayRef<int64_t> shape, ArrayRef<int64_t> values);

} // namespace autopar::importer

#endif // AUTOPAR_LIB_IMPORT_ARRAY_H
