#include "autopar/Dialect/Ops.h"

#define GET_OP_CLASSES
#include "autopar/Dialect/Reduction.cpp.inc"

namespace autopar::ap {

// Reduce

SmallVector<int64_t> ReduceOp::getKeptDims() { return otherDims(rankOf(getInput()), getDims()); }

LogicalResult verifyReducedDims(Operation *op, ArrayRef<int64_t> dims) {
  Value input = op->getOperand(0);
  for (int64_t dim : dims)
    if (failed(verifyDim(op, dim, input)))
      return failure();
  if (llvm::adjacent_find(dims, std::greater_equal()) != dims.end())
    return op->emitOpError("needs its dims in ascending order, each once");
  return verifyShape(op, "a result", op->getResult(0),
                     pick(shapeOf(input), otherDims(rankOf(input), dims)));
}

LogicalResult ReduceOp::verify() {
  if (getCombiner() == Combiner::Sum && elementOf(*this).isInteger(1))
    return emitOpError("cannot sum booleans; convert them, or use max for 'any'");
  return verifyReducedDims(*this, getDims());
}

/// Reduced dimensions may be split; the result is then partial.
ShardingRule ReduceOp::getShardingRule() {
  ShardingRule rule(*this);
  int64_t position = 0;
  for (int64_t dim : getKeptDims())
    rule.addIndex({ShardingRule::operand(0, dim), rule.result(0, position++)});
  for (int64_t dim : getDims())
    rule.addIndex({ShardingRule::operand(0, dim)});
  if (getCombiner() == Combiner::Sum)
    rule.addLinear({0});
  else
    rule.setReduction(getCombiner() == Combiner::Max ? Reduction::Max : Reduction::Min);
  return rule;
}

Tensors ReduceOp::buildGradient(const Backward &at) {
  const Tensor &x = at.operands[0];
  auto spread = [&](const Tensor &kept) { return kept.broadcast(x.shape(), getKeptDims()); };
  if (getCombiner() == Combiner::Sum)
    return {spread(at.gradient)};
  Tensor wins = x.is(Predicate::Eq, spread(at.results[0]));
  Tensor gradient = at.gradient.widened();
  Tensor share = gradient / wins.to(gradient.element()).sum(getDims());
  return {where(wins, spread(share.to(x.element())))};
}

SmallVector<int64_t> ReduceOp::getSequentialDims() { return SmallVector<int64_t>(getDims()); }

Store ReduceOp::lowerIteration(BodyBuilder &body, const Position &at) {
  return {.kind = Store::Kind::Reduce,
          .value = body.evaluate(getInput(), at),
          .offset = getOffset(pick(at.coordinates, getKeptDims()), shapeOf(*this)),
          .combiner = getCombiner()};
}

OpFoldResult ReduceOp::fold(FoldAdaptor) { return getDims().empty() ? getInput() : nullptr; }

// Scan

LogicalResult ScanOp::verify() { return verifyDim(*this, getDim(), getInput()); }

ShardingRule ScanOp::getShardingRule() { return getElementwiseRule(*this, {{0}}, getDim()); }

Tensors ScanOp::buildGradient(const Backward &at) {
  return {at.gradient.map<ScanOp>(getDim(), !getReverse())};
}

SmallVector<int64_t> ScanOp::getSequentialDims() { return {getDim()}; }

Store ScanOp::lowerIteration(BodyBuilder &body, const Position &iteration) {
  Position at = iteration;
  if (getReverse())
    at.coordinates[getDim()] = at.coordinates[getDim()] * -1 + (shapeOf(*this)[getDim()] - 1);
  return {.kind = Store::Kind::Scan,
          .value = body.evaluate(getInput(), at),
          .offset = getOffset(at.coordinates, shapeOf(*this))};
}

} // namespace autopar::ap
