#include "autopar/Dialect/Exec.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

#include "autopar/Dialect/ExecDialect.cpp.inc"
#include "autopar/Dialect/ExecEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "autopar/Dialect/ExecAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "autopar/Dialect/ExecTypes.cpp.inc"
#define GET_OP_CLASSES
#include "autopar/Dialect/Exec.cpp.inc"

namespace autopar::exec {

void ExecDialect::initialize() {
  addAttributes<BufferAttr>();
  addTypes<TokenType>();
  addOperations<StartOp, WaitOp, CopyOp, ZeroOp, FusedAttentionOp, FusedMatmulOp, AddRowsOp, JoinOp,
                BatchOp, ExpansionOp>();
}

bool needsBuffers(Operation *op) {
  return op && !op->hasTrait<View>() &&
         !isa<ap::ReadOp, ap::ConstantOp, dist::PerRankOp, dist::RepeatOp, StartOp>(op);
}

BufferAttr getBuffer(Operation *op, unsigned result) {
  auto buffers = op->getAttrOfType<ArrayAttr>(buffersName);
  return buffers ? cast<BufferAttr>(buffers[result]) : nullptr;
}

LogicalResult ExecDialect::verifyOperationAttribute(Operation *op, NamedAttribute attribute) {
  StringRef name = attribute.getName();
  Attribute value = attribute.getValue();
  bool isValid = false;
  if (auto list = dyn_cast<ArrayAttr>(value); list && name == buffersName)
    isValid = llvm::all_of(list, llvm::IsaPred<BufferAttr>) &&
              list.size() == (isa<ap::GlobalOp>(op) ? 1 : op->getNumResults());
  else if (name == framesName || name == usageName)
    isValid = isa<DenseI64ArrayAttr>(value);
  else if (name == scratchName || name == activationsName)
    isValid = isa<IntegerAttr>(value);
  else if (name == fallbackName || name == fusedName)
    isValid = isa<FlatSymbolRefAttr>(value);
  else if (name == reasonName)
    isValid = isa<StringAttr>(value);
  if (!isValid)
    return op->emitOpError() << "cannot have the attribute " << name << " = " << value;
  return success();
}

WaitOp StartOp::getWait() { return cast<WaitOp>(*getToken().user_begin()); }

StartOp WaitOp::getStart() { return getToken().getDefiningOp<StartOp>(); }

bool StartOp::isPacked() {
  return getInputs().size() > 1 && isa<dist::AllReduceOp>(getBody()->front());
}

LogicalResult StartOp::verifyRegions() {
  if (failed(dist::verifyCollectives(*this)))
    return failure();
  auto wait = getToken().hasOneUse() ? dyn_cast<WaitOp>(*getToken().user_begin()) : nullptr;
  Operation *end = *this;
  while (end != nullptr && end != wait && !isa<dist::SuspendOp>(end))
    end = end->getNextNode();
  if (!wait || end != wait)
    return emitOpError("needs exactly one exec.wait, in its own block and task");
  if (wait.getResultTypes() != getBody()->back().getOperandTypes())
    return wait.emitOpError("needs the types of the collectives' results");
  return success();
}

LogicalResult JoinOp::verify() {
  bool fits = llvm::sum_of(llvm::map_range(getPieces(), sizeOf), int64_t{0}) == sizeOf(*this) &&
              llvm::all_of(getPieces(), [&](Value x) { return elementOf(x) == elementOf(*this); });
  return fits ? success() : emitOpError("needs a result with the elements of its operands");
}

OpResult BatchOp::getInner(OpResult result) {
  return cast<OpResult>(getBody()->getTerminator()->getOperand(result.getResultNumber()));
}

Value BatchOp::getOuter(Value inner) {
  if (auto argument = dyn_cast<BlockArgument>(inner))
    return getOperand(argument.getArgNumber());
  return getResult(inner.use_begin()->getOperandNumber());
}

LogicalResult BatchOp::verifyRegions() {
  Block &body = *getBody();
  SmallVector<Value> results;
  for (Operation &op : llvm::drop_end(body, body.empty() ? 0 : 1)) {
    if (!isa<ap::FusionOp>(op) || !llvm::all_of(op.getOperands(), llvm::IsaPred<BlockArgument>))
      return op.emitOpError("is no fusion of the batch's arguments");
    llvm::append_range(results, op.getResults());
  }
  if (body.empty() || !isa<ap::YieldOp>(body.back()) ||
      !llvm::equal(body.back().getOperands(), results) ||
      body.back().getOperandTypes() != getResultTypes() ||
      body.getArgumentTypes() != getOperandTypes())
    return emitOpError("needs a region that takes its operands and yields its fusions' results");
  return success();
}

LogicalResult BufferAttr::verify(function_ref<InFlightDiagnostic()> emitError, Space,
                                 int64_t offset, int64_t bytes, int frame) {
  if (offset < 0 || bytes < 0 || frame < 0)
    return emitError() << "a buffer's offset, bytes and frame cannot be negative";
  return success();
}

LogicalResult CopyOp::verify() {
  return getTarget().getBytes() == bytesOf(getInput())
             ? success()
             : emitOpError("needs a buffer of its operand's size");
}

LogicalResult WaitOp::verify() {
  return getStart() ? success() : emitOpError("needs the token of an exec.start");
}

} // namespace autopar::exec
