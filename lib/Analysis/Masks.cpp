#include "autopar/Analysis/Kernel.h"

namespace autopar {

/// Whether a vector is 0, 1, 2 and so on, before or after fusion.
static bool counts(Value vector) {
  auto stored = dyn_cast<OpResult>(getStorage(vector));
  if (!stored || rankOf(stored) != 1 || sizeOf(stored) < 2)
    return false;
  if (auto fusion = dyn_cast<ap::FusionOp>(stored.getOwner()))
    vector = fusion.getBody()->getTerminator()->getOperand(stored.getResultNumber());
  else
    vector = stored;
  return vector.getDefiningOp<ap::IotaOp>();
}

bool isMaskPosition(Operation *attention, Value element, int64_t dim) {
  auto argument = dyn_cast<BlockArgument>(element);
  auto test = [&](auto op) {
    unsigned number = argument.getArgNumber();
    return cast<DenseI64ArrayAttr>(op.getMaskDims()[number]).asArrayRef() == ArrayRef(dim) &&
           counts(op.getMaskInputs()[number]);
  };
  auto forward = dyn_cast<ap::AttentionOp>(attention);
  return argument && (forward ? test(forward) : test(cast<ap::AttentionGradOp>(attention)));
}

bool hasCausalMask(Operation *attention) {
  constexpr int64_t queryDim = 2, keyDim = 3;
  Value attended = attention->getRegion(0).front().getTerminator()->getOperand(0);
  auto test = attended.getDefiningOp<ap::CompareOp>();
  if (!test || (test.getPredicate() != Predicate::Le && test.getPredicate() != Predicate::Ge))
    return false;
  unsigned key = test.getPredicate() == Predicate::Le ? 0 : 1;
  auto isSquare = [](auto op) { return shapeOf(op.getQuery())[1] == shapeOf(op.getKey())[1]; };
  auto forward = dyn_cast<ap::AttentionOp>(attention);
  return isMaskPosition(attention, test->getOperand(key), keyDim) &&
         isMaskPosition(attention, test->getOperand(1 - key), queryDim) &&
         (forward ? isSquare(forward) : isSquare(cast<ap::AttentionGradOp>(attention)));
}

} // namespace autopar
