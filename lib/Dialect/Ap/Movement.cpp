// The generated code of the ops that move elements, and the simplest of them.

#include "autopar/Dialect/Ops.h"

#define GET_OP_CLASSES
#include "autopar/Dialect/Movement.cpp.inc"

namespace autopar::ap {

// Constants and iotas

bool isFree(Value value) {
  if (auto constant = value.getDefiningOp<ConstantOp>())
    return constant.getValue().isSplat();
  return static_cast<bool>(value.getDefiningOp<IotaOp>());
}

LogicalResult ConstantOp::verify() {
  if (!isa<DenseIntOrFPElementsAttr>(getValue()))
    return emitOpError("needs its elements written as dense<...>");
  return success();
}

OpFoldResult ConstantOp::fold(FoldAdaptor) { return getValue(); }

ShardingRule ConstantOp::getShardingRule() {
  return isFree(*this) ? getElementwiseRule(*this) : ShardingRule(*this);
}

Tensors ConstantOp::localize(Localizer &local) {
  if (!isFree(*this))
    return local.clone();
  auto value = cast<DenseElementsAttr>(getValue()).resizeSplat(local.getResultType(0));
  return {{local.builder, ConstantOp::create(local.builder, value)}};
}

NodeId ConstantOp::lower(BodyBuilder &body, const Position &) {
  return body.constant(cast<TypedAttr>(getValue().getSplatValue<Attribute>()));
}

LogicalResult IotaOp::verify() { return verifyDim(*this, getDim(), *this); }

ShardingRule IotaOp::getShardingRule() { return getElementwiseRule(*this); }

Tensors IotaOp::localize(Localizer &local) {
  return {local.getGlobalIndices(local.getResultLayout(0).dims[getDim()])
              .broadcast(local.getResultType(0).getShape(), getDim())};
}

NodeId IotaOp::lower(BodyBuilder &body, const Position &at) {
  return body.index(getContext(), at.coordinates[getDim()]);
}

// The barrier

ShardingRule AfterOp::getShardingRule() { return getElementwiseRule(*this); }

Tensors AfterOp::buildGradient(const Backward &at) { return {at.gradient}; }

NodeId AfterOp::lower(BodyBuilder &body, const Position &at) {
  return body.evaluate(getInput(), at);
}

} // namespace autopar::ap
