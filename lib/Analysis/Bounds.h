#ifndef AUTOPAR_LIB_ANALYSIS_BOUNDS_H
#define AUTOPAR_LIB_ANALYSIS_BOUNDS_H

#include "autopar/Dialect/Dist.h"

#include <cmath>

namespace autopar {

/// Holds every element of a tensor that is not NaN, whatever the inputs and weights are.
struct Range {
  double least = -HUGE_VAL, most = HUGE_VAL;

  bool isFinite() const { return std::isfinite(least) && std::isfinite(most); }
  bool holdsZero() const { return least <= 0 && most >= 0; }
};

/// Interval analysis of an entry's values.
class Bounds {
public:
  /// Adds the op's results. Its operands' ops have been added.
  void add(Operation *op);
  Range get(Value value) const;

private:
  Range infer(Operation *op) const;
  bool isShareOfSum(Operation *op) const;

  DenseMap<Value, Range> ranges;
};

} // namespace autopar

#endif // AUTOPAR_LIB_ANALYSIS_BOUNDS_H
