#include "autopar/Dialect/Ops.h"

#include "autopar/Dialect/ApDialect.cpp.inc"
#include "autopar/Dialect/Enums.cpp.inc"
#include "autopar/Dialect/Interfaces.cpp.inc"

namespace autopar::ap {

void ApDialect::initialize() {
  addAttentionOps();
  addCompositeOps();
  addCustomGradientOps();
  addElementwiseOps();
  addIndexingOps();
  addMovementOps();
  addProductOps();
  addReductionOps();
  addStructureOps();
  addWindowOps();
}

Operation *ApDialect::materializeConstant(OpBuilder &builder, Attribute value, Type type,
                                          Location location) {
  return ConstantOp::create(builder, location, type, cast<ElementsAttr>(value));
}

void eraseDeadOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isOpTriviallyDead(&op))
      op.erase();
}

LogicalResult rebuild(Operation *op, PatternRewriter &rewriter,
                      function_ref<Tensor(TensorBuilder &)> build) {
  TensorBuilder builder(op->getLoc(), rewriter);
  rewriter.replaceOp(op, Value(build(builder)));
  return success();
}

LogicalResult verifyDim(Operation *op, int64_t dim, Value tensor) {
  if (dim >= 0 && dim < rankOf(tensor))
    return success();
  return op->emitOpError() << "names dimension " << dim << ", which " << tensor.getType()
                           << " does not have";
}

LogicalResult verifyShape(Operation *op, StringRef what, Value tensor, ArrayRef<int64_t> expected) {
  if (shapeOf(tensor) == expected)
    return success();
  return op->emitOpError() << "needs " << what << " of shape [" << expected << "], but has "
                           << tensor.getType();
}

} // namespace autopar::ap
