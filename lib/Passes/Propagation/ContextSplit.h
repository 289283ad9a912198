#ifndef AUTOPAR_LIB_PASSES_PROPAGATION_CONTEXTSPLIT_H
#define AUTOPAR_LIB_PASSES_PROPAGATION_CONTEXTSPLIT_H

#include "autopar/Dialect/Dist.h"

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
    int64_t ranks = getGroupSize(axes);
    for (int64_t round = ranks; isUneven && round < size; ++round)
      if (size % round == 0 && 16 * (size / round) * llvm::divideCeilSigned(round, ranks) <=
                                   17 * llvm::divideCeilSigned(size, ranks))
        return DimLayout{{{size / round, {}}, {round, axes}}}.canonical();
    return DimLayout{{{size, axes}}}.canonical();
  }

private:
  Axes axes;
  bool isUneven = false;
};

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_PROPAGATION_CONTEXTSPLIT_H
