#include "autopar/Sharding/Layout.h"
#include "Factor.h"

#include <algorithm>

namespace autopar {

Layout Layout::replicated(std::span<const int64_t> shape) {
  Layout layout;
  layout.dims.reserve(shape.size());
  for (int64_t size : shape)
    layout.dims.push_back(DimLayout::unsharded(size));
  return layout;
}

Shape Layout::getShape() const {
  Shape shape;
  shape.reserve(dims.size());
  for (const DimLayout &dim : dims)
    shape.push_back(dim.getSize());
  return shape;
}

Axes Layout::getSplitAxes() const {
  Axes axes;
  for (const DimLayout &dim : dims)
    for (const Factor &factor : dim.factors)
      axes.insert(axes.end(), factor.axes.begin(), factor.axes.end());
  return axes;
}

bool Layout::isOnStage(int stage) const {
  return stages.empty() || std::ranges::binary_search(stages, stage);
}

Layout Layout::reduced() const { return {dims, {}, Reduction::Sum, stages}; }

Layout Layout::canonical() const {
  Layout result = {{}, normalize(partial), reduction, stages};
  if (result.partial.empty())
    result.reduction = Reduction::Sum;
  result.dims.reserve(dims.size());
  for (const DimLayout &dim : dims)
    result.dims.push_back(dim.canonical());
  return result;
}

Layout splitFurther(const Layout &layout, const Axes &axes) {
  if (overlap(layout.getSplitAxes(), axes) || overlap(layout.partial, axes))
    return layout;
  std::optional<Layout> best;
  Layout trial = layout;
  for (DimLayout &dim : trial.dims) {
    for (Factor &factor : dim.factors) {
      factor.axes.insert(factor.axes.end(), axes.begin(), axes.end());
      if (!best || countLargestShard(trial) < countLargestShard(*best))
        best = trial;
      factor.axes.resize(factor.axes.size() - axes.size());
    }
  }
  return best ? best->canonical() : layout;
}

} // namespace autopar
