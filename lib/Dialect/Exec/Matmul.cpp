// The library ops that a GPU's matmuls and gradient sums become.

#include "autopar/Dialect/Exec.h"
#include "autopar/Dialect/Matrices.h"

namespace autopar::exec {

Matrices FusedMatmulOp::getMatrices() { return {getEquation(), getLhs(), getRhs()}; }

LogicalResult FusedMatmulOp::verifyRegions() {
  bool isGelu = getEpilogue() == Epilogue::Gelu;
  bool isGradient = getEpilogue() == Epilogue::GeluGradient, sums = !isGelu && !isGradient;
  if ((getBias() && !isGelu) || (getAddend() && !sums) ||
      isGradient != static_cast<bool>(getInput()) ||
      (!isGelu && sums != static_cast<bool>(getExtra())))
    return emitOpError("has an operand or a result that does not suit its epilogue");
  if (sums != getRegion().empty() ||
      (!sums && getRegion().getNumArguments() != (isGradient ? 2U : 1U)))
    return emitOpError("needs a region for GELU or its gradient, and else none");
  return success();
}

Work FusedMatmulOp::getWork() { return getMatrices().getWork(); }

int64_t FusedMatmulOp::getWorkspaceBytes(const Target &) {
  return getMatrices().getWorkspaceBytes();
}

/// The kernel that stands in for a sum reads a dense operand.
bool FusedMatmulOp::acceptsStrides(unsigned operand, ArrayRef<int64_t> strides) {
  return operand < 2 && getEpilogue() != (operand == 0 ? Epilogue::LhsSums : Epilogue::RhsSums) &&
         getMatrices().getStrides(operand, strides).has_value();
}

OpOperand *FusedMatmulOp::getTotal(OpResult result) {
  return getAddend() && result == getResult() ? &getAddendMutable()[0] : nullptr;
}

LogicalResult AddRowsOp::verify() {
  if (rankOf(getRows()) != 2 || rankOf(*this) != 2 || shapeOf(getRows())[1] != shapeOf(*this)[1] ||
      getAccumulatorType(elementOf(getRows())) != elementOf(*this))
    return emitOpError("needs rows as wide as its result's, which has the type that they sum in");
  if (getLimit() < 0 || getLimit() > shapeOf(*this)[0] ||
      (getAddend() && getAddend().getType() != getType()))
    return emitOpError("needs a limit and an addend that suit its result");
  return ap::verifyShape(*this, "indices", getIndices(), shapeOf(getRows())[0]);
}

OpOperand *AddRowsOp::getTotal(OpResult) { return getAddend() ? &getAddendMutable()[0] : nullptr; }

} // namespace autopar::exec
