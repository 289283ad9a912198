// Expands ap.sort into other primitives. Every function works along the last dimension.

#include "autopar/Dialect/Ops.h"

#include <cmath>

namespace autopar::ap {

/// Whether the key `x` at the position `xAt` sorts before `y` at `yAt`.
static Tensor sortsBefore(Tensor x, const Tensor &xAt, Tensor y, const Tensor &yAt,
                          bool descending) {
  if (descending)
    std::swap(x, y);
  auto isLess = [](const Tensor &a, const Tensor &b) {
    Tensor less = a.is(Predicate::Lt, b);
    return a.element().isFloat() ? less | (a.is(Predicate::Eq, a) & b.is(Predicate::Ne, b)) : less;
  };
  return isLess(x, y) | (isLess(y, x).map<NotOp>() & xAt.is(Predicate::Lt, yAt));
}

/// A gather, or its transpose, that stays within each row.
template <typename Op = GatherOp>
static Tensor indexRows(const Tensor &x, const Tensor &index) {
  SmallVector<int64_t> dims = dimRange(0, x.rank());
  dims.back() = -1;
  return x.make<Op>(x.type().clone(index.shape()), x, ValueRange{index}, dims);
}

/// An element's place is the number of elements that sort before it.
static Tensor sortByCounting(const Tensor &keys, bool descending) {
  TensorBuilder &builder = keys.getBuilder();
  int64_t dim = keys.rank() - 1;
  SmallVector<int64_t> pairs(keys.shape());
  pairs.push_back(keys.shape().back());
  Tensor own = keys.broadcastLeading(pairs), ownAt = Tensor::iota(builder, pairs, dim);
  Tensor other = keys.broadcast(pairs, otherDims(dim + 2, dim));
  Tensor before = sortsBefore(other, Tensor::iota(builder, pairs, dim + 1), own, ownAt, descending);
  Tensor places = before.to(builder.getI32Type()).sum(dim + 1).to(builder.getI64Type());
  return indexRows<ScatterAddOp>(Tensor::iota(builder, keys.shape(), dim), places);
}

/// Batcher's bitonic sort, in the form where every exchange moves the lesser key to the front. A
/// length that is no power of two then only drops the exchanges that reach past the end.
static Tensor sortByNetwork(Tensor keys, bool descending) {
  int64_t size = keys.shape().back();
  const Tensor here = Tensor::iota(keys.getBuilder(), keys.shape(), keys.rank() - 1);
  Tensor order = here;
  auto exchange = [&](int64_t flippedBits) {
    Tensor there = here.map<XorOp>(here.filled(static_cast<double>(flippedBits)));
    there = select(there.is(Predicate::Lt, static_cast<double>(size)), there, here);
    Tensor otherKeys = indexRows(keys, there), otherOrder = indexRows(order, there);
    Tensor swaps = sortsBefore(otherKeys, otherOrder, keys, order, descending);
    swaps = swaps.is(Predicate::Eq, here.is(Predicate::Lt, there));
    keys = select(swaps, otherKeys, keys);
    order = select(swaps, otherOrder, order);
  };
  for (int64_t run = 1; run < size; run *= 2) {
    exchange(2 * run - 1);
    for (int64_t bit = run / 2; bit > 0; bit /= 2)
      exchange(bit);
  }
  return order;
}

/// The positions of the first `count` places. To find a few in a long row, this keeps the first
/// `count` of each block, and then sorts those.
static Tensor sortFirst(Tensor keys, int64_t count, bool descending) {
  // Up to this length, one kernel that compares all pairs beats the network's many kernels.
  constexpr int64_t longestCounted = 1 << 14;
  int64_t dim = keys.rank() - 1, size = keys.shape().back();
  int64_t block = std::max<int64_t>(256, 4 * count), blocks = llvm::divideCeilSigned(size, block);
  if (size < 2 * block)
    return (size <= longestCounted ? sortByCounting(keys, descending)
                                   : sortByNetwork(keys, descending))
        .slice(dim, 0, count);

  if (size % block != 0) {
    // The padding sorts last. An infinity saturates to an integer type's limit.
    double last = descending ? -INFINITY : keys.element().isFloat() ? NAN : INFINITY;
    Tensor padding =
        Tensor::splat(keys.getBuilder(), resize(keys.type(), dim, blocks * block - size), last);
    keys = keys.make<ConcatOp>(resize(keys.type(), dim, blocks * block), ValueRange{keys, padding},
                               dim);
  }
  SmallVector<int64_t> blocked(keys.shape().drop_back());
  blocked.append({blocks, block});
  Tensor kept = sortFirst(keys.reshape(blocked), count, descending);
  kept = kept + Tensor::iota(keys.getBuilder(), kept.shape(), dim) * static_cast<double>(block);
  kept = kept.reshape(resize(keys.type(), dim, blocks * count).getShape());
  return indexRows(kept, sortFirst(indexRows(keys, kept), count, descending));
}

static LogicalResult verifyPositions(Operation *op) {
  ArrayRef<int64_t> rows = shapeOf(op->getOperand(0)), positions = shapeOf(op->getResult(0));
  if (rows.empty() || positions.empty() || rows.drop_back() != positions.drop_back() ||
      positions.back() > rows.back())
    return op->emitOpError(
        "needs a result like its input, with a last dimension that is no longer");
  return success();
}

LogicalResult SortOp::verify() { return verifyPositions(*this); }

ShardingRule SortOp::getShardingRule() { return getElementwiseRule(*this, {}, rankOf(*this) - 1); }

LogicalResult TopKOp::verify() { return verifyPositions(*this); }

Work TopKOp::getWork() {
  auto bytes = static_cast<double>(bytesOf(getInput()));
  return {.bytes = 4 * bytes, .operations = 64 * bytes};
}

ShardingRule TopKOp::getShardingRule() { return getElementwiseRule(*this, {}, rankOf(*this) - 1); }

SmallVector<int64_t> SortOp::getParameters() { return {getDescending()}; }

Work SortOp::getWork() {
  auto elements = static_cast<double>(sizeOf(getInput()));
  return {.bytes = static_cast<double>(bytesOf(getInput()) + bytesOf(*this)),
          .operations =
              64 * elements * std::log2(2.0 * static_cast<double>(shapeOf(*this).back()))};
}

/// The routine holds a key and a position for each element of a row.
int64_t SortOp::getWorkspaceBytes(const Target &) { return 16 * shapeOf(getInput()).back(); }

Tensors SortOp::expand(TensorBuilder &builder, const Target &target) {
  if (!target.isGpu)
    return {};
  Tensor keys(builder, getInput());
  keys = keys.element().isInteger(1) ? keys.to(builder.getI32Type()) : keys.widened();
  return {sortFirst(keys, shapeOf(*this).back(), getDescending())};
}

} // namespace autopar::ap
