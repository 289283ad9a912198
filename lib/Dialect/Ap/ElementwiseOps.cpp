// The generated code of the elementwise ops, apart from their mathematics because it is slow to
// compile.

#include "autopar/Dialect/Ops.h"

namespace autopar::ap {

/// Keeps arithmetic on indices affine, so that a gather by it is a plain load.
static std::optional<Linear> foldIndex(Operation *op, BodyBuilder &body, ArrayRef<NodeId> x) {
  if (!isa<AddOp, SubOp, MulOp>(op) || !elementOf(op->getResult(0)).isSignlessInteger(64))
    return std::nullopt;
  Linear lhs = body.toLinear(x[0]), rhs = body.toLinear(x[1]);
  if (!isa<MulOp>(op))
    return lhs + rhs * (isa<AddOp>(op) ? 1 : -1);
  if (rhs.isConstant())
    return lhs * rhs.constant;
  if (lhs.isConstant())
    return rhs * lhs.constant;
  return std::nullopt;
}

static NodeId lowerElementwise(Operation *op, BodyBuilder &body, const Position &at) {
  std::vector<NodeId> operands;
  for (Value operand : op->getOperands())
    operands.push_back(body.evaluate(operand, at));
  if (std::optional<Linear> index = foldIndex(op, body, operands))
    return body.index(op->getContext(), *index);

  // As parameters, a random op's seed and identity let all layers share one kernel.
  if (auto philox = dyn_cast<PhiloxOp>(op)) {
    operands.push_back(body.parameter(op->getContext(), philox.getSeed()));
    operands.push_back(body.parameter(op->getContext(), philox.getId()));
    return body.apply(op, std::move(operands), nullptr);
  }
  return body.apply(op, std::move(operands), op->getPropertiesAsAttribute());
}

} // namespace autopar::ap

#define GET_OP_CLASSES
#include "autopar/Dialect/Elementwise.cpp.inc"
