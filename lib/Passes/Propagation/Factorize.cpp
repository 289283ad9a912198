#include "Analysis/Factors.h"
#include "BareAxis.h"
#include "ContextSplit.h"
#include "EqualSplits.h"
#include "ExpertAxis.h"
#include "IdleRanks.h"

namespace autopar {

#define GEN_PASS_DEF_FACTORIZEPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

/// Gives `axes` to the factors that no op needs unsharded, from the major one on.
DimLayout place(ArrayRef<FactorClasses::Leaf> leaves, int64_t size, const Axes &axes) {
  DimLayout layout;
  SmallVector<size_t> free;
  for (const FactorClasses::Leaf &leaf : leaves) {
    if (!leaf.isUnshardable)
      free.push_back(layout.factors.size());
    layout.factors.push_back({leaf.size, {}});
  }
  if (free.empty() || leaves.size() == 1)
    return {{{size, axes}}};

  ArrayRef<size_t> remaining = free;
  for (Axis axis : axes) {
    while (!remaining.empty()) {
      Factor &factor = layout.factors[remaining.front()];
      int64_t ranks = getGroupSize(factor.axes), room = factor.size / ranks;
      bool overflows =
          divideEvenly(factor.axes, factor.size) && axis.size > room && axis.size % room == 0;
      if (!overflows || (room == 1 && remaining.size() == 1)) {
        factor.axes.push_back(axis);
        break;
      }
      axis.size /= room;
      factor.axes.push_back(axis.getPart(axis.stride * axis.size, room));
      remaining = remaining.drop_front();
    }
  }
  return layout;
}

/// The layout of a global's dimension. If it stacks the experts' rows, `tensor` splits those, and
/// the other axes the experts.
DimLayout placeOn(ap::GlobalOp global, int64_t dim, const Axes &axes, const Axes &tensor,
                  Factors &factors) {
  int64_t size = global.getType().getDimSize(dim);
  SmallVector<FactorClasses::Leaf> leaves = factors.get(global, dim);
  SmallVector<FactorClasses::Leaf> within = factors.getWithinExperts(global, dim);
  if (std::ranges::equal(leaves, within, {}, &FactorClasses::Leaf::isUnshardable,
                         &FactorClasses::Leaf::isUnshardable))
    return place(leaves, size, axes);
  Axes ofExperts, ofRows;
  for (const Axis &axis : axes)
    (overlap({{axis}}, tensor) ? ofRows : ofExperts).push_back(axis);
  DimLayout layout = place(leaves, size, ofExperts), rows = place(within, size, ofRows);
  for (auto [factor, part] : llvm::zip_equal(layout.factors, rows.factors))
    llvm::append_range(factor.axes, part.axes);
  return layout;
}

struct Factorize : impl::FactorizePassBase<Factorize> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &) override {
    if (failed(requirePrimitives(module)))
      return failure();
    for (ap::EntryOp entry : module.getOps<ap::EntryOp>())
      exposeEqualSplits(*entry.getBody());
    simplify(module);
    if (failed(splitOverBareAxis(module)))
      return failure();

    Factors factors(module);
    splitOverExpertAxis(module, factors);
    dist::Layouts layouts(module);
    ContextSplit context(module, layouts.getMesh());
    Axes tensor = dist::getAxes(layouts.getMesh(), {AxisRole::Tensor});
    for (ap::GlobalOp global : module.getOps<ap::GlobalOp>()) {
      auto text = cast_if_present<StringAttr>(global->removeAttr(dist::axesName));
      if (!text)
        continue;
      Layout layout;
      for (auto [dim, axes] : llvm::enumerate(dist::parseDimAxes(text, layouts.getMesh())))
        layout.dims.push_back(placeOn(global, static_cast<int64_t>(dim), axes, tensor, factors));
      layout = layout.canonical();
      for (DimLayout &dim : layout.dims)
        if (!global.isState() && dim.factors.size() == 1 && dim.getAxes() == context.getAxes())
          dim = context.get(dim.getSize());
      layouts.set(global, layout.canonical());
    }
    warnOfIdleRanks(module, layouts);
    warnOfUnusedShares(module, layouts);
    return success();
  }
};

} // namespace
} // namespace autopar
