#ifndef AUTOPAR_LIB_IMPORT_FORMULAS_WINDOWS_H
#define AUTOPAR_LIB_IMPORT_FORMULAS_WINDOWS_H

// Convolutions and pools, over tensors of [batch, channel, spatial...].

#include "Import/Support.h"

namespace autopar::importer {

/// `SameUpper` and `SameLower` give as many windows as strides fit, and put an odd element of the
/// padding last or first.
enum class Padding : uint8_t { Given, None, SameUpper, SameLower };

/// How a window slides over the spatial dimensions. Its numbers must have passed `checkExtents`.
struct Window {
  bool keepsSize() const { return padding == Padding::SameUpper || padding == Padding::SameLower; }
  /// The length of input that `count` windows reach over.
  int64_t getReach(size_t dim, int64_t count) const {
    return (count - 1) * strides[dim] + (sizes[dim] - 1) * dilations[dim] + 1;
  }
  /// The position in the input of an element of a window. It may lie in the padding.
  Tensor locate(size_t dim, const Tensor &window, const Tensor &element) const {
    return window * static_cast<double>(strides[dim]) +
           element * static_cast<double>(dilations[dim]) - static_cast<double>(before[dim]);
  }
  void sharePadding(size_t dim, int64_t total);
  /// Appends the number of windows along each dimension to `shape`, and settles the padding.
  Dims slide(Dims shape, bool roundsUp);

  ArrayRef<int64_t> input;
  Dims sizes, strides, dilations, before, after;
  Padding padding = Padding::Given;
};

/// Both return what they have checked.
Dims checkExtents(StringRef name, Dims numbers, size_t count, int64_t least);
Tensor checkImages(const Tensor &x);
void checkFilter(const Tensor &x, const Tensor &weight, int64_t groups, bool isTransposed);

/// The bias may be null.
Tensor convolve(const Tensor &x, const Tensor &weight, Value bias, Window window, int64_t groups);
/// `extra` lengthens the result. Sizes that are `asked` for decide the padding instead.
Tensor convolveTransposed(const Tensor &x, const Tensor &weight, Value bias, Window window,
                          int64_t groups, ArrayRef<int64_t> extra, ArrayRef<int64_t> asked = {});

/// `counts` are the numbers of windows, from `Window::slide`.
Tensor pool(Combiner combiner, const Tensor &x, const Window &window, ArrayRef<int64_t> counts);
Tensor averageWindows(const Tensor &x, Window window, ArrayRef<int64_t> counts, bool countsPads);

} // namespace autopar::importer

#endif // AUTOPAR_LIB_IMPORT_FORMULAS_WINDOWS_H
