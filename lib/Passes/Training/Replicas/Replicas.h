#ifndef AUTOPAR_LIB_PASSES_TRAINING_REPLICAS_REPLICAS_H
#define AUTOPAR_LIB_PASSES_TRAINING_REPLICAS_REPLICAS_H

#include "autopar/Passes/Passes.h"

namespace autopar {

/// The data-parallel replicas of a tensor: the ranks that hold the same shard of it.
class Replicas {
public:
  Replicas(dist::Layouts &layouts, const Layout &layout)
      : layouts(layouts), layout(layout),
        axes(subtract(dist::getReplicaAxes(layouts.getMesh()), layout.getSplitAxes())) {}

  int64_t getCount() const { return getGroupSize(axes); }

  /// The layout of a tensor with one row for each replica.
  Layout getStackedLayout() const {
    Layout stacked = layout;
    DimLayout &rows = *stacked.dims.emplace(stacked.dims.begin());
    for (const Axis &axis : axes)
      rows.factors.push_back({axis.size, {axis}});
    return stacked.canonical();
  }
  /// Rows that add up to `sum`, each computed by its replica alone where that is possible.
  Tensor stackPartialSums(const Tensor &sum) const {
    return layouts.reinterpret(sum, getPartialLayout(), getStackedLayout());
  }
  /// Each replica's own value of `x`, as rows.
  Tensor stackCopies(const Tensor &x) const {
    return layouts.reinterpret(x, layout, getStackedLayout());
  }
  /// The mean of the replicas' own values of `x`, in at least 32 bits.
  Tensor average(const Tensor &x) const {
    return (stackCopies(x.widened()) / static_cast<double>(getCount())).sum(0);
  }
  /// Each replica takes its partial sum in place of the total `sum`.
  Tensor takeOwnPartialSum(const Tensor &sum) const {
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

/// Makes each gradient in @train, which has layouts, reach its parameter as the replica's own
/// partial sum, where it would otherwise be reduced over the replicas on the way.
void keepPartialSumsApart(ap::EntryOp train, dist::Layouts &layouts);
/// Exempts the sums that `--ap-recompute` has copied from `keepPartialSumsApart`. It runs before
/// the gradient ops have layouts, which is how it tells the two apart.
void pinRecomputedSums(ap::EntryOp train, dist::Layouts &layouts);

/// Fails if a parameter is split over an axis of replicas, which `option` needs to hold apart.
LogicalResult requireFullReplicas(ModuleOp module, dist::Layouts &layouts, StringRef option);

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_TRAINING_REPLICAS_REPLICAS_H
