#include "autopar/Dialect/Localizer.h"

#include "autopar/Dialect/Dist.h"
#include "autopar/Sharding/Shard.h"

namespace autopar {

const Layout &Localizer::getResultLayout(unsigned number) const {
  return sharding[op->getNumOperands() + number];
}

RankedTensorType Localizer::getResultType(unsigned number) const {
  return dist::getLocalType(elementOf(op->getResult(number)), getResultLayout(number), mesh,
                            static_cast<int>(ranks.front()));
}

Tensors Localizer::clone() const {
  Operation *local = builder.clone(*op);
  local->removeDiscardableAttr(dist::shardingName);
  for (auto [operand, shard] : llvm::zip_equal(local->getOpOperands(), operands))
    operand.set(shard);
  Tensors results;
  for (OpResult result : local->getResults()) {
    result.setType(getResultType(result.getResultNumber()));
    results.emplace_back(builder, result);
  }
  return results;
}

Tensor Localizer::perRank(ArrayRef<int64_t> shape, function_ref<int64_t(int)> value) const {
  auto values =
      llvm::map_to_vector(ranks, [&](int64_t rank) { return value(static_cast<int>(rank)); });
  auto scalar = RankedTensorType::get({}, builder.getI64Type());
  if (llvm::all_equal(values))
    return Tensor::splat(builder, scalar.clone(shape), static_cast<double>(values.front()));
  return Tensor(builder, dist::PerRankOp::create(builder, scalar, values)).broadcast(shape, {});
}

Tensor Localizer::getPositionsIn(const DimLayout &layout, const DimLayout &outer) const {
  int first = static_cast<int>(ranks.front());
  auto sizes = llvm::map_to_vector(
      layout.factors, [&](const Factor &factor) { return getRange(factor, mesh, first).size(); });

  Tensor digits = Tensor::iota(builder, sizes, 0);
  for (int64_t digit = 1; digit < std::ssize(sizes); ++digit) {
    auto radix = static_cast<double>(getRange(outer.factors[digit], mesh, first).size());
    digits = digits * radix + Tensor::iota(builder, sizes, digit);
  }
  Tensor start = perRank(sizes, [&](int rank) {
    int64_t offset = 0;
    for (auto [factor, around] : llvm::zip_equal(layout.factors, outer.factors)) {
      Interval range = getRange(around, mesh, rank);
      offset = offset * range.size() + getRange(factor, mesh, rank).begin - range.begin;
    }
    return offset;
  });
  return (digits + start).reshape(llvm::product_of(sizes));
}

Tensor Localizer::getGlobalIndices(const DimLayout &layout) const {
  DimLayout unsharded = layout;
  for (Factor &factor : unsharded.factors)
    factor.axes.clear();
  return getPositionsIn(layout, unsharded);
}

Tensor Localizer::toLocalIndices(const DimLayout &layout, const Tensor &global) const {
  auto startOf = [&](const Factor &factor, int64_t stride) {
    return perRank(global.shape(),
                   [&](int rank) { return getRange(factor, mesh, rank).begin * stride; });
  };
  int64_t stride = layout.getSize();
  bool isOneInterval = llvm::all_of(llvm::drop_begin(layout.factors),
                                    [](const Factor &factor) { return factor.axes.empty(); });
  if (isOneInterval)
    return global - startOf(layout.factors.front(), stride / layout.factors.front().size);

  Tensor rest = global, local = global.filled(0);
  Tensor isHeld = global.is(Predicate::Ge, 0);
  for (const Factor &factor : layout.factors) {
    stride /= factor.size;
    Tensor digit = rest / static_cast<double>(stride);
    rest = rest - digit * static_cast<double>(stride);
    digit = digit - startOf(factor, 1);
    auto size = static_cast<double>(getRange(factor, mesh, static_cast<int>(ranks.front())).size());
    isHeld = isHeld & digit.is(Predicate::Ge, 0) & digit.is(Predicate::Lt, size);
    local = local * size + digit;
  }
  return select(isHeld, local, global.filled(-1));
}

} // namespace autopar
