#ifndef AUTOPAR_DIALECT_LOCALIZER_H
#define AUTOPAR_DIALECT_LOCALIZER_H

#include "autopar/Dialect/ShardingRule.h"
#include "autopar/Dialect/Tensor.h"

namespace autopar {

/// What an op on global tensors is rebuilt with for a class of ranks with equal local shapes.
struct Localizer {
  TensorBuilder &builder;
  const Mesh &mesh;
  ArrayRef<int64_t> ranks;
  Operation *op;
  const Sharding &sharding;
  /// The op's operands, already local.
  Tensors operands;

  const Layout &getResultLayout(unsigned number) const;
  RankedTensorType getResultType(unsigned number) const;

  /// The same op on the local operands, with local result types.
  Tensors clone() const;

  /// An i64 of `shape` whose value depends on the rank.
  Tensor perRank(ArrayRef<int64_t> shape, function_ref<int64_t(int rank)> value) const;
  /// For each local position on a dimension laid out as `layout`, its position in the shard of
  /// `outer`, which contains it and has the same factors.
  Tensor getPositionsIn(const DimLayout &layout, const DimLayout &outer) const;
  /// For each local position, its global index.
  Tensor getGlobalIndices(const DimLayout &layout) const;
  /// The inverse of getGlobalIndices; out of range for an index that the rank does not hold.
  Tensor toLocalIndices(const DimLayout &layout, const Tensor &global) const;
};

} // namespace autopar

#endif // AUTOPAR_DIALECT_LOCALIZER_H
