// Slice, pad and concat: the ops on a range of one dimension.

#include "Splat.h"

namespace autopar::ap {

/// Checks that `part` is `full` but for a range of `dim` that begins at `start`.
static LogicalResult verifyPart(Operation *op, Value part, Value full, int64_t dim, int64_t start) {
  if (failed(verifyDim(op, dim, part)) || failed(verifyDim(op, dim, full)))
    return failure();
  SmallVector<int64_t> shape(shapeOf(full));
  shape[dim] = shapeOf(part)[dim];
  if (failed(verifyShape(op, "a part", part, shape)))
    return failure();
  if (start < 0 || start > shapeOf(full)[dim] - shape[dim])
    return op->emitOpError() << "places " << shape[dim] << " elements at " << start
                             << " in a dimension of size " << shapeOf(full)[dim];
  return success();
}

/// The element of `part` that lies at `at` if the part begins at `start`, and whether it does.
static std::pair<NodeId, NodeId> evaluatePart(BodyBuilder &body, Value part, Position at,
                                              int64_t dim, int64_t start) {
  at.coordinates[dim] = at.coordinates[dim] + -start;
  at.guard = body.narrow(part.getContext(), at.guard, at.coordinates[dim], shapeOf(part)[dim]);
  return {body.evaluate(part, at), at.guard};
}

LogicalResult SliceOp::verify() {
  return verifyPart(*this, *this, getInput(), getDim(), getStart());
}

ShardingRule SliceOp::getShardingRule() { return getElementwiseRule(*this, {{0}}, getDim()); }

Tensors SliceOp::buildGradient(const Backward &at) {
  return {at.gradient.pad(getDim(), getStart(), shapeOf(getInput())[getDim()])};
}

NodeId SliceOp::lower(BodyBuilder &body, const Position &at) {
  Position source = at;
  source.coordinates[getDim()] = at.coordinates[getDim()] + getStart();
  return body.evaluate(getInput(), source);
}

OpFoldResult SliceOp::fold(FoldAdaptor adaptor) {
  return getInput().getType() == getType() ? getInput() : foldSplat(adaptor.getInput(), getType());
}

LogicalResult SliceOp::canonicalize(SliceOp op, PatternRewriter &rewriter) {
  auto iota = op.getInput().getDefiningOp<IotaOp>();
  if (!iota)
    return failure();
  return rebuild(op, rewriter, [&](TensorBuilder &builder) {
    int64_t start = iota.getDim() == op.getDim() ? op.getStart() : 0;
    return Tensor::iota(builder, shapeOf(op), iota.getDim()) + static_cast<double>(start);
  });
}

LogicalResult PadOp::verify() { return verifyPart(*this, getInput(), *this, getDim(), getStart()); }

ShardingRule PadOp::getShardingRule() { return getElementwiseRule(*this, {{0}}, getDim()); }

Tensors PadOp::buildGradient(const Backward &at) {
  return {at.gradient.slice(getDim(), getStart(), shapeOf(getInput())[getDim()])};
}

NodeId PadOp::lower(BodyBuilder &body, const Position &at) {
  auto [element, isInside] = evaluatePart(body, getInput(), at, getDim(), getStart());
  return body.zeroUnless(isInside, element);
}

OpFoldResult PadOp::fold(FoldAdaptor) {
  return getInput().getType() == getType() ? getInput() : nullptr;
}

LogicalResult ConcatOp::verify() {
  if (failed(verifyDim(*this, getDim(), *this)))
    return failure();
  int64_t start = 0;
  for (Value input : getInputs()) {
    if (failed(verifyPart(*this, input, *this, getDim(), start)))
      return failure();
    start += shapeOf(input)[getDim()];
  }
  if (start != shapeOf(*this)[getDim()])
    return emitOpError() << "joins " << start << " elements into " << shapeOf(*this)[getDim()];
  return success();
}

ShardingRule ConcatOp::getShardingRule() {
  return getElementwiseRule(*this, llvm::to_vector<2>(llvm::seq(getNumOperands())), getDim());
}

Tensors ConcatOp::buildGradient(const Backward &at) {
  Tensors parts;
  int64_t start = 0;
  for (Value input : getInputs()) {
    parts.push_back(at.gradient.slice(getDim(), start, shapeOf(input)[getDim()]));
    start += shapeOf(input)[getDim()];
  }
  return parts;
}

NodeId ConcatOp::lower(BodyBuilder &body, const Position &at) {
  NodeId result = noNode;
  int64_t start = 0;
  for (Value input : getInputs()) {
    auto [element, isInside] = evaluatePart(body, input, at, getDim(), start);
    result = result == noNode ? element : body.select(isInside, element, result);
    start += shapeOf(input)[getDim()];
  }
  return result;
}

OpFoldResult ConcatOp::fold(FoldAdaptor) { return getNumOperands() == 1 ? getOperand(0) : nullptr; }

} // namespace autopar::ap
