#include "Entry.h"

#include "mlir/IR/AsmState.h"
#include "mlir/IR/Verifier.h"

#include <numbers>

namespace autopar::importer {

Tensor EntryState::drawUniform(ArrayRef<int64_t> shape) {
  auto type = RankedTensorType::get(shape, builder.getF32Type());
  return {builder, ap::UniformOp::create(builder, type, nextRandomId++)};
}

/// This is the Box-Muller transform.
Tensor EntryState::drawNormal(ArrayRef<int64_t> shape) {
  Tensor radius = ((-drawUniform(shape)).map<ap::Log1pOp>() * -2).map<ap::SqrtOp>();
  return radius * (drawUniform(shape) * (2 * std::numbers::pi)).map<ap::CosOp>();
}

/// Shape arithmetic may pass through empty tensors, but none may be left.
static void refuseEmptyTensors(Block &block) {
  for (Operation &op : block) {
    if (llvm::none_of(op.getResults(), [](Value result) { return sizeOf(result) == 0; }))
      continue;
    std::string place = describe(&op);
    refuse("the model computes with a " + show(op.getResult(0).getType()) +
           (place.empty() ? "" : " at " + place) + ", and tensors need at least one element");
  }
}

void EntryState::finish() {
  for (auto [buffer, value] : writes)
    ap::WriteOp::create(builder, Value(value).getLoc(), buffer.getSymName(), value);
  ap::eraseDeadOps(*builder.getInsertionBlock());
  refuseEmptyTensors(*builder.getInsertionBlock());
}

OpChecker::OpChecker(EntryState &entry)
    : entry(entry),
      handler(entry.builder.getContext(), [this](Diagnostic &error) { diagnostic = error.str(); }) {
}

Operation *OpChecker::getLastOp() const {
  Block *block = entry.builder.getInsertionBlock();
  return block->empty() ? nullptr : &block->back();
}

void OpChecker::checkAfter(Operation *last) {
  Block *block = entry.builder.getInsertionBlock();
  for (Operation &op :
       llvm::make_range(last ? std::next(last->getIterator()) : block->begin(), block->end())) {
    entry.budget.spend(1 + op.getNumOperands() / 8);
    for (Value result : op.getResults())
      checkShape(shapeOf(result));
    if (failed(mlir::verify(&op, /*verifyRecursively=*/false)))
      refuse("its inputs do not fit it: " + diagnostic);
  }
}

void Failures::report(StringRef noun) const {
  constexpr size_t mostPerOp = 20;
  std::string text;
  for (const auto &[op, own] : lines) {
    for (const std::string &line : ArrayRef(own).take_front(mostPerOp))
      text += "\n  " + line;
    if (own.size() > mostPerOp)
      text += ("\n  and " + Twine(own.size() - mostPerOp) + " more " + cite(op) + " " + noun).str();
  }
  require(text.empty(), "these " + noun + " cannot be imported:" + text);
}

std::string printVerified(ModuleOp module) {
  std::string diagnostic, text;
  ScopedDiagnosticHandler handler(module.getContext(),
                                  [&](Diagnostic &error) { diagnostic = error.str(); });
  if (failed(mlir::verify(module)))
    refuse(diagnostic);
  llvm::raw_string_ostream stream(text);
  AsmState state(module, OpPrintingFlags().enableDebugInfo().assumeVerified());
  module->print(stream, state);
  return text;
}

static DLDataType getHostType(Type element) {
  constexpr uint8_t boolCode = 6;
  uint8_t code = element.isBF16()              ? uint8_t{kDLBfloat}
                 : element.isFloat()           ? uint8_t{kDLFloat}
                 : element.isInteger(1)        ? boolCode
                 : element.isUnsignedInteger() ? uint8_t{kDLUInt}
                                               : uint8_t{kDLInt};
  return {code, static_cast<uint8_t>(8 * getByteWidth(element)), 1};
}

AutoparNamedTensor viewWeight(const char *name, RankedTensorType type, StringRef bytes) {
  return {name,
          {const_cast<char *>(bytes.data()),
           {kDLCPU, 0},
           static_cast<int>(type.getRank()),
           getHostType(type.getElementType()),
           const_cast<int64_t *>(type.getShape().data())}};
}

} // namespace autopar::importer
