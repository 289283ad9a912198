#include "IdleRanks.h"

namespace autopar {

static int64_t countIdleRanks(const DimLayout &dim) {
  int64_t busy = 1;
  for (const Factor &factor : dim.factors)
    busy *= std::min(factor.size, getGroupSize(factor.axes));
  return getGroupSize(dim.getAxes()) - busy;
}

/// The layout of the inputs' samples, for dimension 0, or of their tokens, if it leaves a rank
/// empty.
static const DimLayout *findShortDim(ModuleOp module, dist::Layouts &layouts, size_t dim) {
  Axes axes = dim == 0 ? dist::getSampleAxes(layouts.getMesh())
                       : dist::getAxes(layouts.getMesh(), {AxisRole::Context});
  const DimLayout *longest = nullptr;
  for (ap::GlobalOp global : module.getOps<ap::GlobalOp>()) {
    const Layout *layout = global.isState() ? nullptr : layouts.get(global);
    if (layout && dim < layout->dims.size() && overlap(layout->dims[dim].getAxes(), axes) &&
        (!longest || layout->dims[dim].getSize() > longest->getSize()))
      longest = &layout->dims[dim];
  }
  return longest && countIdleRanks(*longest) > 0 ? longest : nullptr;
}

void warnOfIdleRanks(ModuleOp module, dist::Layouts &layouts) {
  for (size_t dim : {0, 1}) {
    const DimLayout *layout = findShortDim(module, layouts, dim);
    if (!layout)
      continue;
    auto names = llvm::map_to_vector(layout->getAxes(),
                                     [&](const Axis &axis) { return layouts.getMesh().str(axis); });
    emitWarning(module.getLoc()) << "no " << (dim == 0 ? "samples" : "tokens") << " are left for "
                                 << countIdleRanks(*layout) << " of the "
                                 << getGroupSize(layout->getAxes()) << " ranks along '"
                                 << llvm::join(names, "+") << "': dimension " << dim
                                 << " of the inputs has size " << layout->getSize()
                                 << "; use larger inputs, or give those ranks to another axis";
  }
}

/// Whether the shares of `axis` give some rank another piece than an equal split would.
static bool followsShares(const Layout &layout, const Axis &axis) {
  Axis equal{.size = axis.size};
  for (const DimLayout &dim : layout.dims)
    for (const Factor &factor : dim.factors) {
      auto place = llvm::find(factor.axes, axis);
      int64_t count = getLargestPiece(factor.size, {factor.axes.begin(), place});
      for (int64_t position = 1; place != factor.axes.end() && position < axis.size; ++position)
        if (axis.getStart(count, position) != equal.getStart(count, position))
          return true;
    }
  return false;
}

void warnOfUnusedShares(ModuleOp module, dist::Layouts &layouts) {
  const Mesh &mesh = layouts.getMesh();
  for (int index = 0; index < mesh.getNumAxes(); ++index) {
    Axis axis = mesh.getAxis(index);
    if (axis.isUnequal() && mesh.getRole(index) != AxisRole::Pipeline &&
        llvm::none_of(module.getOps<ap::GlobalOp>(), [&](ap::GlobalOp global) {
          const Layout *layout = layouts.get(global);
          return layout && followsShares(*layout, axis);
        }))
      emitWarning(module.getLoc())
          << "shares." << mesh.getName(index) << " leaves the work divided equally: no input or "
          << "weight that the axis splits has enough rows, tokens or heads for that ratio";
  }
}

Axes findIdleAxes(ModuleOp module, dist::Layouts &layouts) {
  Axes axes;
  for (size_t dim : {0, 1})
    if (const DimLayout *layout = findShortDim(module, layouts, dim))
      llvm::append_range(axes, layout->getAxes());
  return axes;
}

} // namespace autopar
