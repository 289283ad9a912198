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
  double getSource(double place, double size, double count, double scale) const;
  double getNearest(double at) const;
  double getWeight(double distance) const;

  StringRef mode, mapping, rounding;
  double slope = -0.75;
  bool excludesOutside = false;
};

} // namespace autopar::importer

#endif // AUTOPAR_LIB_IMPORT_FORMULAS_RESIZE_H
