#ifndef AUTOPAR_LIB_IMPORT_FORMULAS_SAMPLING_H
#define AUTOPAR_LIB_IMPORT_FORMULAS_SAMPLING_H

// Formulas that read images between their pixels, at positions that the program computes.

#include "Windows.h"

namespace autopar::importer {

/// The choices have the names that ONNX gives them, and the results and gradients are PyTorch's.
struct GridSampler {
  /// `x` is [batch, channel, spatial...]. `grid` is [batch, places..., coordinate], with the last
  /// spatial dimension's coordinate first, and the image between -1 and 1.
  Tensor sample(const Tensor &x, const Tensor &grid) const;

  /// "linear", "nearest" or "cubic".
  StringRef mode = "linear";
  /// "zeros", "border" or "reflection".
  StringRef padding = "zeros";
  bool alignsCorners = false;
};

/// The grid that the matrices `theta` make for images of `shape`.
Tensor buildAffineGrid(const Tensor &theta, ArrayRef<int64_t> shape, bool alignsCorners);

/// Pools boxes of images to a fixed size.
struct BoxPooler {
  /// `boxes` has rows of left, top, right and bottom, and `images` says which image each is in.
  Tensor pool(const Tensor &x, const Tensor &boxes, const Tensor &images) const;

  Dims counts;
  /// The samples along each side of a bin. 0 means one for each pixel that the bin covers.
  int64_t samples;
  double scale;
  bool shiftsHalfPixel, takesMax;
};

/// A convolution whose taps are moved by `offsets`, and weighted by `mask` if that is not null.
Tensor convolveDeformed(const Tensor &x, const Tensor &weight, const Tensor &offsets,
                        const Tensor &mask, Window window, int64_t groups, int64_t offsetGroups);

} // namespace autopar::importer

#endif // AUTOPAR_LIB_IMPORT_FORMULAS_SAMPLING_H
