#ifndef AUTOPAR_LIB_IMPORT_FORMULAS_MATH_H
#define AUTOPAR_LIB_IMPORT_FORMULAS_MATH_H

// Formulas of arithmetic, sums and orders.

#include "Import/Entry.h"

namespace autopar::importer {

/// These three broadcast their operands.
Tensor power(Tensor base, Tensor exponent);
Tensor choose(Tensor condition, const Tensor &first, const Tensor &second);
/// A shift by a negative count, or by the width or more, leaves only copies of the sign.
Tensor shiftBits(const Tensor &number, const Tensor &count, bool isLeft);
/// Returns the dividend and the divisor. An integer divisor of 0 fails the call.
Tensors getDivision(EntryState &entry, const Tensor &dividend, const Tensor &divisor);

/// Counts from `start` towards `limit`, and computes in `wide`.
Tensor buildRange(TensorBuilder &builder, Number start, Number limit, Number step, Type element,
                  Type wide);
Tensor sumCumulatively(Tensor x, int64_t dim, bool isExclusive, bool reverses);

/// Applies ap.argmax or ap.argmin.
template <typename Op>
Tensor findExtreme(const Tensor &x, int64_t dim, bool takesLast) {
  auto type = RankedTensorType::get(replaceDim(x.shape(), dim, {}), x.getBuilder().getI64Type());
  return x.make<Op>(type, x, dim, takesLast);
}

/// Returns the first `count` elements in sorted order, and their positions.
std::pair<Tensor, Tensor> takeTop(const Tensor &x, int64_t dim, int64_t count, bool takesLargest);

/// A rotary embedding. The angles have the shape of `x`, with half its last size. An element is
/// paired with its neighbour, or else with the one half the width away.
Tensor rotatePairs(const Tensor &x, const Tensor &cosine, const Tensor &sine, bool interleaves);

} // namespace autopar::importer

#endif // AUTOPAR_LIB_IMPORT_FORMULAS_MATH_H
