#ifndef AUTOPAR_LIB_IMPORT_FORMULAS_RESIZE_H
#define AUTOPAR_LIB_IMPORT_FORMULAS_RESIZE_H

#include "Import/Array.h"

namespace autopar::importer {

/// Resizes one dimension at a time: each element is a weighted sum of a few others, whose positions
/// and weights are computed at import. The choices have the names that ONNX gives them.
struct Resampler {
  bool blends() const { return mode != "nearest"; }
  /// `scale` is the result's size over the input's, before it is rounded to `count`.
  Tensor resample(Budget &budget, const Tensor &x, int64_t dim, int64_t count, double scale) const;
  /// Under "tf_crop_and_resize", whether each of the `count` elements comes from inside the input.
  Tensor findInside(TensorBuilder &builder, int64_t size, int64_t count) const;
  double getSource(double place, double size, double count, double scale) const;
  double getNearest(double at) const;
  double getWeight(double distance) const;

  StringRef mode, mapping, rounding;
  double slope = -0.75;
  bool excludesOutside = false;
  /// Whether the kernel widens when it shrinks a dimension.
  bool antialiases = false;
  /// The part of the dimension that "tf_crop_and_resize" takes, as fractions.
  double cropStart = 0, cropEnd = 1;
};

} // namespace autopar::importer

#endif // AUTOPAR_LIB_IMPORT_FORMULAS_RESIZE_H
