#include "Cut.h"

#include "Factor.h"

#include <algorithm>

namespace autopar {

Cut getCut(const Layout &own, const Layout &other) {
  Cut cut;
  // How many values of the digits since the last cut one part holds.
  int64_t spread = 1;
  for (size_t i = 0; i < std::min(own.dims.size(), other.dims.size()); ++i) {
    auto changes = compareFactors(own.dims[i], other.dims[i]);
    if (!changes)
      return {.isRegular = false, .isEven = false};
    for (const auto &[size, common, removed, added] : *changes) {
      Axes finest = common;
      append(finest, getGroupSize(removed) > getGroupSize(added) ? removed : added);
      if (!added.empty()) {
        if (cut.axes.empty())
          cut.repeats = spread;
        else
          cut.isRegular &= spread == 1;
        spread = 1;
        cut.isEven &= divideEvenly(finest, size);
        append(cut.axes, added);
      }
      spread *= std::max<int64_t>(getLargestPiece(size, finest), 1);
    }
  }
  return cut;
}

} // namespace autopar
