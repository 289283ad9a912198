#include "Scans.h"

#include <cmath>

namespace autopar::importer {

/// Moves the elements `by` places towards the end, or the start if that is negative.
static Tensor shift(const Tensor &x, int64_t dim, int64_t by, double filler) {
  int64_t kept = x.shape()[dim] - std::abs(by);
  Tensor gap = Tensor::splat(x.getBuilder(), resize(x.type(), dim, std::abs(by)), filler);
  return by > 0 ? concat({gap, x.slice(dim, 0, kept)}, dim)
                : concat({x.slice(dim, -by, kept), gap}, dim);
}

Tensor multiplyCumulatively(const Tensor &x, int64_t dim, bool isExclusive, bool reverses) {
  int64_t sign = reverses ? -1 : 1;
  Tensor product = isExclusive ? shift(x.widened(), dim, sign, 1) : x.widened();
  for (int64_t reach = 1; reach < x.shape()[dim]; reach *= 2)
    product = product * shift(product, dim, sign * reach, 1);
  return product.to(x.element());
}

Tensor logSumExpCumulatively(const Tensor &x, int64_t dim) {
  Tensor total = x.widened();
  for (int64_t reach = 1; reach < x.shape()[dim]; reach *= 2) {
    Tensor earlier = shift(total, dim, reach, -INFINITY), larger = total.map<ap::MaxOp>(earlier);
    Tensor gap = where(larger.map<ap::AbsOp>().is(Predicate::Lt, INFINITY),
                       total.map<ap::MinOp>(earlier) - larger);
    total = larger + gap.map<ap::ExpOp>().map<ap::Log1pOp>();
  }
  return total.to(x.element());
}

static Tensor addUp(const Lookup &lookup, const Tensor &table, const Tensor &updates) {
  return table.make<ap::ScatterAddOp>(table.type().clone(updates.element()), updates,
                                      lookup.indices, lookup.dims);
}

/// Sorts the updates that may collide by their target, and scans each run of one target. The last
/// of a run then holds its result. The other dimensions, such as the batch, can still be split.
template <typename Combine>
static Tensor combineRuns(const Lookup &lookup, const Tensor &table, const Tensor &updates) {
  TensorBuilder &builder = table.getBuilder();
  Dims colliding = otherDims(updates.rank(), lookup.dims);
  Dims order = otherDims(updates.rank(), colliding);
  int64_t last = std::ssize(order), count = countAlong(updates, colliding);
  Lookup sorting{pick(updates.shape(), order), dimRange(0, last)};
  sorting.rowShape.push_back(count);
  sorting.dims.push_back(-1);
  llvm::append_range(order, colliding);
  auto flatten = [&](Value x) {
    return Tensor(builder, x).transpose(order).reshape(sorting.rowShape);
  };

  Tensor key =
      Tensor::splat(builder, RankedTensorType::get(sorting.rowShape, builder.getI64Type()), 0);
  ArrayRef<Value> indices = lookup.indices;
  for (auto [dim, size] : llvm::zip_equal(lookup.dims, table.shape()))
    if (dim < 0)
      key = key * static_cast<double>(size) + flatten(indices.consume_front());
  sorting.indices = {key.make<ap::SortOp>(key.type(), key, /*descending=*/false)};
  key = sorting.gather(key);
  Lookup sorted{sorting.rowShape};
  for (int64_t dim : lookup.dims)
    sorted.dims.push_back(dim < 0 ? dim : llvm::find(order, dim) - order.begin());
  for (Value index : lookup.indices)
    sorted.indices.push_back(sorting.gather(flatten(index)));

  Tensor runs = sorting.gather(flatten(updates));
  for (int64_t reach = 1; reach < count; reach *= 2)
    runs = select(shift(key, last, reach, -1).is(Predicate::Eq, key),
                  runs.map<Combine>(shift(runs, last, reach, 0)), runs);
  Tensor results =
      addUp(sorted, table, where(shift(key, last, -1, -1).is(Predicate::Ne, key), runs));
  return select(addUp(sorted, table, key.filled(1)).is(Predicate::Gt, 0),
                table.map<Combine>(results), table);
}

static Tensor reduceInto(const Lookup &lookup, const Tensor &table, const Tensor &updates,
                         StringRef reduction) {
  bool isFloat = table.element().isFloat();
  if (reduction == "mul")
    return combineRuns<ap::MulOp>(lookup, table, updates);
  if (reduction == "mean") {
    Tensor sums = table + addUp(lookup, table, updates);
    Tensor counts = addUp(lookup, table, updates.filled(1)) + 1;
    return (isFloat ? sums : sums - sums.map<ap::ModOp>(counts)) / counts;
  }
  Tensor extreme = reduction == "max" ? combineRuns<ap::MaxOp>(lookup, table, updates)
                                      : combineRuns<ap::MinOp>(lookup, table, updates);
  if (!isFloat)
    return extreme;
  Tensor stays = table.is(Predicate::Eq, extreme);
  Tensor wins = updates.is(Predicate::Eq, lookup.gather(extreme));
  Tensor ties = stays.to(table.element()) + addUp(lookup, table, wins.to(table.element()));
  return extreme.map<ap::StraightThroughOp>(
      (where(stays, table) + addUp(lookup, table, where(wins, updates))) / avoidZero(ties));
}

Tensor scatterReduced(const Lookup &lookup, const Tensor &table, const Tensor &updates,
                      StringRef reduction) {
  requireShape(updates, lookup.rowShape, "the tensor of updates");
  requireElement(updates, table.element());
  Type wide = table.widened().element();
  if (!wide.isFloat() && getByteWidth(wide) < 8)
    wide = table.getBuilder().getI64Type();
  return reduceInto(lookup, table.to(wide), updates.to(wide), reduction).to(table.element());
}

} // namespace autopar::importer
