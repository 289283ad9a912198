#include "autopar/Dialect/Ops.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

#include "autopar/Dialect/ApDialect.cpp.inc"
#include "autopar/Dialect/Enums.cpp.inc"
#include "autopar/Dialect/Interfaces.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "autopar/Dialect/ApAttrs.cpp.inc"

namespace autopar::ap {

void ApDialect::initialize() {
  addAttributes<OriginAttr, StateAttr>();
  addBytecodeVersion();
  addOperations<
#define GET_OP_LIST
#include "autopar/Dialect/Ap.cpp.inc"
      >();
}

LogicalResult verifyOrigins(ModuleOp module) {
  WalkResult result = module.walk<WalkOrder::PreOrder>([](Operation *op) {
    if (!getOrigin(op) && !op->hasTrait<OpTrait::IsTerminator>())
      return WalkResult(op->emitOpError("has no ap.origin, which its module requires"));
    return op->hasTrait<KernelRegion>() ? WalkResult::skip() : WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

LogicalResult ApDialect::verifyOperationAttribute(Operation *op, NamedAttribute attribute) {
  if (attribute.getName() == originName) {
    if (getOrigin(op) && getChunk(op).value_or(0) < 0)
      return op->emitOpError("has a negative chunk");
    if (!getOrigin(op))
      return op->emitOpError("needs an #ap.origin for 'ap.origin'");
    return isa<ModuleOp>(op) ? verifyOrigins(cast<ModuleOp>(op)) : success();
  }
  auto state = dyn_cast<StateAttr>(attribute.getValue());
  if (attribute.getName() == stateName && (!state || !isa<GlobalOp>(op)))
    return op->emitOpError("may have 'ap.state' only as a global, and as an #ap.state");
  return success();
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

Operation *findFirstUser(Operation *op, Operation *limit) {
  for (Operation *user : op->getUsers())
    if (user = op->getBlock()->findAncestorOpInBlock(*user); !limit || user->isBeforeInBlock(limit))
      limit = user;
  return limit;
}

SetVector<Operation *> findDependents(Operation *first, Operation *last) {
  SetVector<Operation *> found;
  found.insert(first);
  for (Operation *op = first; op != last;) {
    op = op->getNextNode();
    if (llvm::any_of(op->getOperands(), [&](Value x) { return found.contains(x.getDefiningOp()); }))
      found.insert(op);
  }
  return found;
}

LogicalResult rebuild(Operation *op, PatternRewriter &rewriter,
                      function_ref<Tensor(TensorBuilder &)> build) {
  TensorBuilder builder(op, rewriter);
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
