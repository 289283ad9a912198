// The steps of a redistribution that need no communication, as ordinary ops.

#include "autopar/Dialect/Dist.h"

namespace autopar::dist {

/// A gather by affine indices, which code generation turns into a load at the rank's offset.
static Tensor localizeSlice(const Localizer &local) {
  RankedTensorType type = local.getResultType(0);
  SmallVector<int64_t> dims = dimRange(0, type.getRank());
  SmallVector<Value> indices;
  for (auto [dim, source, target] :
       llvm::zip_equal(dims, local.sharding[0].dims, local.sharding[1].dims)) {
    if (source == target)
      continue;
    auto [outer, inner] = alignFactors(source, target).value_or(std::pair(source, target));
    indices.push_back(local.getPositionsIn(inner, outer).broadcast(type.getShape(), dim));
    dim = -1;
  }
  const Tensor &input = local.operands[0];
  return input.make<ap::GatherOp>(type, Value(input), indices, dims);
}

static Tensor localizeUnreduce(const Localizer &local) {
  const Tensor &input = local.operands[0];
  Step step{StepKind::Unreduce, local.sharding[0], local.sharding[1]};
  Tensor keeps = local.perRank({}, [&](int rank) { return keepsValue(step, local.mesh, rank); });
  return where(keeps.to(local.builder.getI1Type()).broadcast(input.shape(), {}), input);
}

Tensor localizeStep(StepKind kind, const Localizer &local) {
  return kind == StepKind::Slice ? localizeSlice(local) : localizeUnreduce(local);
}

} // namespace autopar::dist
