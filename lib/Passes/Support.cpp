#include "autopar/Passes/Passes.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

namespace autopar {

void ProgramPass::runOnOperation() {
  ModuleOp module = getOperation();
  try {
    readProgram(module);
    if (succeeded(apply(module, dist::getStrategy(module))))
      return;
  } catch (const Error &error) {
    emitError(module.getLoc(), error.what());
  }
  signalPassFailure();
}

Tensor countRuns(TensorBuilder &builder, SymbolTable &symbols, StringRef name) {
  ap::GlobalOp counter = ap::addGlobal(symbols, builder.getSite(), ap::GlobalKind::Counter, name,
                                       RankedTensorType::get({}, builder.getI64Type()));
  Tensor count = ap::read(builder, counter) + 1;
  ap::WriteOp::create(builder, counter.getSymName(), count);
  return count;
}

Tensor isMultiple(const Tensor &x, int64_t divisor) {
  Value y = x.filled(static_cast<double>(divisor));
  return x.make<ap::RemOp>(Value(x), y).is(Predicate::Eq, 0);
}

std::string suggestPattern(StringRef pattern, ArrayRef<std::string> names) {
  // A leading `*` stands for as many components as it must.
  if (!pattern.starts_with("*."))
    return suggest(pattern, names);
  auto shorten = [&](StringRef name) {
    StringRef rest = name;
    for (size_t dots = pattern.count('.'); dots > 0 && !rest.empty(); --dots)
      rest = rest.contains('.') ? rest.rsplit('.').first : "";
    return rest.empty() ? name.str() : ("*" + name.drop_front(rest.size())).str();
  };
  return suggest(pattern, llvm::map_to_vector(names, shorten));
}

} // namespace autopar
