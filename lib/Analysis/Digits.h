#ifndef AUTOPAR_LIB_ANALYSIS_DIGITS_H
#define AUTOPAR_LIB_ANALYSIS_DIGITS_H

#include "autopar/Dialect/Ops.h"

#include <optional>

namespace autopar {

/// A factor of one of a tensor's dimensions: the position along `dim`, divided by `inner`, modulo
/// `size`. The 256 positions in 4 x 256 x 8 rows are {0, 8, 256}.
struct Digit {
  int64_t dim, inner, size;

  /// The distance in a dense tensor between two elements that differ by 1 in this digit alone.
  int64_t getStride(Value tensor) const {
    return inner * llvm::product_of(shapeOf(tensor).drop_front(dim + 1));
  }
  /// `type`, with `count` values of this digit.
  RankedTensorType resize(RankedTensorType type, int64_t count) const {
    return autopar::resize(type, dim, type.getDimSize(dim) / size * count);
  }
  auto operator<=>(const Digit &) const = default;
};

/// A digit in each of an op's operands and then results, or nothing for a tensor that lacks it.
using OpDigits = SmallVector<std::optional<Digit>>;

/// Follows a digit of one of the op's tensors through the op's rule. Gives nothing if the op needs
/// all values of the digit at once, or if no single digit of another tensor is the same.
std::optional<OpDigits> followDigit(Operation *op, unsigned tensor, const Digit &digit);

/// The part of `x` in which the digit has `count` values, from `start` on.
Tensor sliceDigit(const Tensor &x, const Digit &digit, int64_t start, int64_t count);
/// The tensor of `type` whose consecutive parts those are.
Tensor joinDigit(ArrayRef<Tensor> parts, const Digit &digit, RankedTensorType type);

} // namespace autopar

#endif // AUTOPAR_LIB_ANALYSIS_DIGITS_H
