#ifndef AUTOPAR_LIB_PASSES_REPLICAS_REPLICAS_H
#define AUTOPAR_LIB_PASSES_REPLICAS_REPLICAS_H

#include "autopar/Passes/Passes.h"

namespace autopar {

/// The data-parallel replicas of a tensor: the ranks that hold the same shard of it.
class Replicas {
public:
  Replicas(dist::Layouts &layouts, const Layout &layout)
      : layouts(layouts), layout(layout),
        axes(subtract(dist::getReplicaAxes(layouts.getMesh()), layout.getSplitAxes())) {}

  int64_t getCount() const { return getGroupSize(axes); }

  /// Of a tensor with one row for each replica.
  Layout getStackedLayout() const {
    Layout stacked = layout;
    stacked.dims.insert(stacked.dims.begin(), {{{getCount(), axes}}});
    return stacked.canonical();
  }
  /// Rows that add up to `sum`, each computed by its replica alone where that is possible.
  Tensor stackTerms(const Tensor &sum) const {
    return layouts.reinterpret(sum, getPartialLayout(), getStackedLayout());
  }
  /// Each replica's own value of `x`, as rows.
  Tensor stackCopies(const Tensor &x) const {
    return layouts.reinterpret(x, layout, getStackedLayout());
  }
  /// Each replica takes its term of `sum` for the whole.
  Tensor takeOwnTerm(const Tensor &sum) const {
    return layouts.reinterpret(sum, getPartialLayout(), layout);
  }

private:
  Layout getPartialLayout() const {
    Layout partial = layout;
    partial.partial = axes;
    return partial;
  }

  dist::Layouts &layouts;
  Layout layout;
  Axes axes;
};

/// Adds optimizer state named after a parameter, which is how `--ap-place` finds its owner.
ap::GlobalOp addState(SymbolTable &symbols, dist::Layouts &layouts, ap::GlobalOp parameter,
                      StringRef suffix, RankedTensorType type, const Layout *layout);

/// Fails if a parameter is split over an axis of replicas, which `option` needs to hold apart.
LogicalResult requireWholeReplicas(ModuleOp module, dist::Layouts &layouts, StringRef option);

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_REPLICAS_REPLICAS_H
