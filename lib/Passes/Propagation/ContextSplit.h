#ifndef AUTOPAR_LIB_PASSES_PROPAGATION_CONTEXTSPLIT_H
#define AUTOPAR_LIB_PASSES_PROPAGATION_CONTEXTSPLIT_H

#include "autopar/Dialect/Dist.h"
#include "autopar/Sharding/Shares.h"

namespace autopar {

/// How context parallelism splits a module's sequences.
class ContextSplit {
public:
  ContextSplit(ModuleOp module, const Mesh &mesh) : axes(dist::getAxes(mesh, {AxisRole::Context})) {
    if (!axes.empty())
      module.walk([&](ap::AttentionOp op) { isUneven |= op.masksByQuery(); });
  }

  const Axes &getAxes() const { return axes; }

  /// Under a causal mask or the like, every rank needs early queries and late ones. So positions
  /// are then striped, in the shortest rounds that leave the shards about as even.
  DimLayout get(int64_t size) const {
    for (int64_t round = getGroupSize(axes); isUneven && round < size; ++round)
      if (size % round == 0 &&
          16 * static_cast<double>(size) / static_cast<double>(round) * getLoad(round) <=
              17 * getLoad(size))
        return DimLayout{{{size / round, {}}, {round, axes}}}.canonical();
    return DimLayout{{{size, axes}}}.canonical();
  }

private:
  /// The most that a rank gets of `size` positions, relative to its share.
  double getLoad(int64_t size) const {
    if (areEqual(axes))
      return static_cast<double>(getLargestPiece(size, axes));
    const Shares &shares = *axes.front().shares;
    std::span<const int64_t> bounds = shares.getBounds(size);
    double most = 0;
    for (auto [position, weight] : llvm::enumerate(shares.getWeights()))
      most = std::max(most, static_cast<double>(bounds[position + 1] - bounds[position]) /
                                static_cast<double>(weight));
    return most;
  }

  Axes axes;
  bool isUneven = false;
};

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_PROPAGATION_CONTEXTSPLIT_H
