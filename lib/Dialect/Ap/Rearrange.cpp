// Broadcast, transpose and reshape: the ops that rearrange dimensions.

#include "Splat.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace autopar::ap {

// Broadcast and transpose

/// Merges an op that has a dimension map with an iota, or with another such op, before it.
static LogicalResult absorbProducer(Operation *op, PatternRewriter &rewriter) {
  Operation *producer = op->getOperand(0).getDefiningOp();
  std::optional<SmallVector<int64_t>> outer = getDimMap(op);
  if (!producer || !outer)
    return failure();
  RankedTensorType type = getTensorType(op->getResult(0));
  if (auto iota = dyn_cast<IotaOp>(producer))
    return rebuild(op, rewriter, [&](TensorBuilder &builder) {
      int64_t dim = (*outer)[iota.getDim()];
      return dim < 0 ? Tensor::splat(builder, type, 0)
                     : Tensor::iota(builder, type.getShape(), dim);
    });

  std::optional<SmallVector<int64_t>> dims = getDimMap(producer);
  if (!dims || (isa<ReshapeOp>(producer) && llvm::is_contained(*dims, -1)))
    return failure();
  for (int64_t &dim : *dims)
    dim = dim < 0 ? dim : (*outer)[dim];
  // A dimension of size 1 that is repeated may lie along any dimension that no other takes.
  SmallVector<int64_t> spare = otherDims(type.getRank(), *dims);
  if (llvm::count(*dims, -1) > std::ssize(spare))
    return failure();
  for (int64_t &dim : llvm::reverse(*dims))
    dim = dim < 0 ? spare.pop_back_val() : dim;
  return rebuild(op, rewriter, [&](TensorBuilder &builder) {
    return Tensor(builder, producer->getOperand(0)).broadcast(type.getShape(), *dims);
  });
}

static LogicalResult verifyDistinct(Operation *op, ArrayRef<int64_t> dims, Value source,
                                    Value target) {
  if (std::ssize(dims) != rankOf(source))
    return op->emitOpError() << "needs one entry in dims for each dimension of "
                             << source.getType();
  for (int64_t dim : dims) {
    if (failed(verifyDim(op, dim, target)))
      return failure();
    if (llvm::count(dims, dim) > 1)
      return op->emitOpError() << "names dimension " << dim << " twice";
  }
  return success();
}

static ShardingRule getDimMapRule(Operation *op, ArrayRef<int64_t> dims) {
  ShardingRule rule(op);
  for (auto [from, to] : llvm::enumerate(dims))
    if (to >= 0)
      rule.addIndex({ShardingRule::operand(0, static_cast<int64_t>(from)), rule.result(0, to)});
  for (int64_t dim : otherDims(rankOf(op->getResult(0)), dims))
    rule.addIndex({rule.result(0, dim)});
  rule.addLinear({0});
  return rule;
}

static SmallVector<int64_t> getBroadcastMap(BroadcastOp op) {
  SmallVector<int64_t> dims(op.getDims());
  for (auto [dim, size] : llvm::zip_equal(dims, shapeOf(op.getInput())))
    dim = size == shapeOf(op)[dim] ? dim : -1;
  return dims;
}

static NodeId evaluateAt(BodyBuilder &body, Value value, const Position &at,
                         ArrayRef<int64_t> dims) {
  auto coordinates = pick(at.coordinates, dims);
  return body.evaluate(value, {{coordinates.begin(), coordinates.end()}, at.guard});
}

LogicalResult BroadcastOp::verify() {
  if (failed(verifyDistinct(*this, getDims(), getInput(), *this)))
    return failure();
  for (auto [dim, size] : llvm::zip_equal(getDims(), shapeOf(getInput())))
    if (size != 1 && size != shapeOf(*this)[dim])
      return emitOpError() << "cannot stretch size " << size << " to " << shapeOf(*this)[dim];
  return success();
}

ShardingRule BroadcastOp::getShardingRule() { return getDimMapRule(*this, getBroadcastMap(*this)); }

Tensors BroadcastOp::buildGradient(const Backward &at) {
  SmallVector<int64_t> kept = getBroadcastMap(*this);
  llvm::erase(kept, -1);
  Tensor total = at.gradient.sum(otherDims(rankOf(*this), kept));
  auto order = llvm::map_to_vector(kept, [&](int64_t dim) -> int64_t {
    return llvm::count_if(kept, [&](int64_t other) { return other < dim; });
  });
  return {total.transpose(order).reshape(shapeOf(getInput()))};
}

NodeId BroadcastOp::lower(BodyBuilder &body, const Position &at) {
  return evaluateAt(body, getInput(), at, getDims());
}

OpFoldResult BroadcastOp::fold(FoldAdaptor adaptor) {
  if (getInput().getType() == getType() && isIdentityPermutation(getDims()))
    return getInput();
  return foldSplat(adaptor.getInput(), getType());
}

LogicalResult BroadcastOp::canonicalize(BroadcastOp op, PatternRewriter &rewriter) {
  if (rankOf(op) != rankOf(op.getInput()) || llvm::is_contained(getBroadcastMap(op), -1))
    return absorbProducer(op, rewriter);
  return rebuild(op, rewriter, [&](TensorBuilder &builder) {
    return Tensor(builder, op.getInput()).transpose(invertPermutationVector(op.getDims()));
  });
}

LogicalResult TransposeOp::verify() {
  if (failed(verifyDistinct(*this, getDims(), getInput(), getInput())))
    return failure();
  return verifyShape(*this, "a result", *this, pick(shapeOf(getInput()), getDims()));
}

ShardingRule TransposeOp::getShardingRule() {
  return getDimMapRule(*this, invertPermutationVector(getDims()));
}

Tensors TransposeOp::buildGradient(const Backward &at) {
  return {at.gradient.transpose(invertPermutationVector(getDims()))};
}

NodeId TransposeOp::lower(BodyBuilder &body, const Position &at) {
  return evaluateAt(body, getInput(), at, invertPermutationVector(getDims()));
}

OpFoldResult TransposeOp::fold(FoldAdaptor adaptor) {
  return isIdentityPermutation(getDims()) ? getInput() : foldSplat(adaptor.getInput(), getType());
}

LogicalResult TransposeOp::canonicalize(TransposeOp op, PatternRewriter &rewriter) {
  return absorbProducer(op, rewriter);
}

// Reshape

/// Pairs the shortest runs of dimensions that hold the same elements: [6, 4, 5] and [2, 3, 20]
/// give 6 = 2 x 3 and 4 x 5 = 20. Trailing dimensions of size 1 without a partner are left out.
static SmallVector<ShardingRule::Index> getGroups(ReshapeOp op) {
  ArrayRef<int64_t> from = shapeOf(op.getInput()), to = shapeOf(op);
  SmallVector<ShardingRule::Index> groups;
  if (sizeOf(op) == 0)
    return groups;
  for (int64_t i = 0, j = 0; i < std::ssize(from) && j < std::ssize(to);) {
    int64_t fromBegin = i, toBegin = j, fromSize = from[i++], toSize = to[j++];
    while (fromSize != toSize) {
      if (fromSize < toSize)
        fromSize *= from[i++];
      else
        toSize *= to[j++];
    }
    groups.push_back({{0, fromBegin, i - fromBegin}, {1, toBegin, j - toBegin}});
  }
  return groups;
}

/// The dimension map of a reshape that only adds or drops dimensions of size 1.
static std::optional<SmallVector<int64_t>> getReshapeMap(ReshapeOp op) {
  ArrayRef<int64_t> to = shapeOf(op);
  SmallVector<int64_t> dims;
  int64_t next = 0;
  for (int64_t size : shapeOf(op.getInput())) {
    while (size != 1 && next < std::ssize(to) && to[next] == 1)
      ++next;
    bool matches = next < std::ssize(to) && to[next] == size;
    if (!matches && size != 1)
      return std::nullopt;
    dims.push_back(matches ? next++ : -1);
  }
  return dims;
}

std::optional<SmallVector<int64_t>> getDimMap(Operation *op) {
  if (auto broadcast = dyn_cast<BroadcastOp>(op))
    return getBroadcastMap(broadcast);
  if (auto transpose = dyn_cast<TransposeOp>(op))
    return invertPermutationVector(transpose.getDims());
  if (auto reshape = dyn_cast<ReshapeOp>(op))
    return getReshapeMap(reshape);
  return std::nullopt;
}

LogicalResult ReshapeOp::verify() {
  if (sizeOf(getInput()) != sizeOf(*this))
    return emitOpError() << "turns " << sizeOf(getInput()) << " elements into " << sizeOf(*this);
  return success();
}

ShardingRule ReshapeOp::getShardingRule() {
  ShardingRule rule(*this);
  for (ShardingRule::Index &group : getGroups(*this))
    rule.addIndex(std::move(group));
  rule.addLinear({0});
  return rule;
}

Tensors ReshapeOp::buildGradient(const Backward &at) {
  return {at.gradient.reshape(shapeOf(getInput()))};
}

NodeId ReshapeOp::lower(BodyBuilder &body, const Position &at) {
  if (body.isInMemory(getInput()))
    return body.load(getInput(), getOffset(at.coordinates, shapeOf(*this)), at.guard);
  Position source{std::vector<Linear>(rankOf(getInput())), at.guard};
  for (const ShardingRule::Index &group : getGroups(*this)) {
    const ShardingRule::Dims &from = group[0], &to = group[1];
    Linear offset = getOffset(ArrayRef(at.coordinates).slice(to.first, to.count),
                              shapeOf(*this).slice(to.first, to.count));
    llvm::move(body.getCoordinates(getContext(), std::move(offset),
                                   shapeOf(getInput()).slice(from.first, from.count)),
               source.coordinates.begin() + from.first);
  }
  return body.evaluate(getInput(), source);
}

OpFoldResult ReshapeOp::fold(FoldAdaptor adaptor) {
  return getInput().getType() == getType() ? getInput() : foldSplat(adaptor.getInput(), getType());
}

LogicalResult ReshapeOp::canonicalize(ReshapeOp op, PatternRewriter &rewriter) {
  if (auto before = op.getInput().getDefiningOp<ReshapeOp>())
    return rebuild(op, rewriter, [&](TensorBuilder &builder) {
      return Tensor(builder, before.getInput()).reshape(shapeOf(op));
    });
  return absorbProducer(op, rewriter);
}

} // namespace autopar::ap
