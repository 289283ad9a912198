#include "autopar/Import/Onnx.h"

#include "Graph.h"
#include "Signature.h"
#include "autopar/Dialect/Origin.h"
#include "mlir/IR/AsmState.h"
#include "mlir/IR/Verifier.h"

namespace autopar::onnx {
namespace {

/// Owns the memory that the weights point into. The context holds their shapes.
struct Storage {
  explicit Storage(const std::string &path) : file(path) {}
  File file;
  MLIRContext context{MLIRContext::Threading::DISABLED};
};

/// Shape arithmetic may pass through empty tensors, but none may be left.
void refuseEmptyTensors(Block &block) {
  for (Operation &op : block) {
    if (llvm::none_of(op.getResults(), [](Value result) { return sizeOf(result) == 0; }))
      continue;
    std::string place = describe(&op);
    refuse("the model computes with a " + show(op.getResult(0).getType()) +
           (place.empty() ? "" : " at " + place) + ", and tensors need at least one element");
  }
}

OnnxModel importModel(const std::string &path, const OnnxOptions &options) {
  require(llvm::is_contained({"", "none", "cross_entropy", "mse"}, StringRef(options.loss)),
          "the loss " + cite(options.loss) + " is not cross_entropy, mse or none");
  require(options.loss != "none" || options.lossOutput.empty(),
          "an output is named for the loss, but the loss is none");
  auto storage = std::make_shared<Storage>(path);
  File &file = storage->file;
  MLIRContext *context = &storage->context;
  context->loadDialect<ap::ApDialect>();
  context->printOpOnDiagnostic(false);

  OwningOpRef<ModuleOp> module = ModuleOp::create(UnknownLoc::get(context));
  SymbolTable symbols(*module);
  const GraphProto &graph = file.getModel().graph();
  Inputs inputs = declareInputs(graph, options, symbols);
  ap::EntryOp train = ap::addEntry(*module, ap::trainEntry);
  Budget budget(file.getSize());
  Weights weights(file, options, symbols, budget);
  std::set<std::string> warnings;
  auto build = [&](ap::EntryOp op) {
    Entry entry{TensorBuilder::atBlockEnd(op, op.getBody()), weights, budget, warnings,
                /*isTraining=*/op == train};
    buildOutputs(graph, lowerGraph(file.getModel(), inputs, entry), options, symbols, inputs);
    for (auto [buffer, value] : entry.writes)
      ap::WriteOp::create(entry.builder, Value(value).getLoc(), buffer.getSymName(), value);
    ap::eraseDeadOps(*op.getBody());
    refuseEmptyTensors(*op.getBody());
    return entry.usesBatchStatistics;
  };
  if (build(train))
    build(ap::addEntry(*module, ap::evaluateEntry));

  OnnxModel model{.warnings = {warnings.begin(), warnings.end()}, .storage = storage};
  weights.finish(model);
  model.sources = file.getPaths();
  std::string diagnostic;
  ScopedDiagnosticHandler handler(context, [&](Diagnostic &error) { diagnostic = error.str(); });
  if (failed(mlir::verify(*module)))
    refuse(diagnostic);
  llvm::raw_string_ostream stream(model.program);
  AsmState state(*module, OpPrintingFlags().enableDebugInfo().assumeVerified());
  module.get()->print(stream, state);
  return model;
}

} // namespace
} // namespace autopar::onnx

autopar::OnnxModel autopar::importOnnx(const std::string &path, const OnnxOptions &options) {
  try {
    return onnx::importModel(path, options);
  } catch (const Error &error) {
    throw Error(path + ": " + error.what());
  }
}
