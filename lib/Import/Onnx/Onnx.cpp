#include "autopar/Import/Onnx.h"

#include "Graph.h"
#include "Signature.h"

namespace autopar::onnx {
namespace {

/// Owns the memory that the weights point into. The context holds their shapes.
struct Storage {
  explicit Storage(const std::string &path) : file(path) {}
  File file;
  MLIRContext context{MLIRContext::Threading::DISABLED};
};

/// `note` gets what may explain a later Error.
ImportedModel importModel(const std::string &path, const ImportOptions &options,
                          std::string &note) {
  checkLossOptions(options);
  auto storage = std::make_shared<Storage>(path);
  File &file = storage->file;
  MLIRContext *context = &storage->context;
  context->loadDialect<ap::ApDialect>();
  context->printOpOnDiagnostic(false);

  OwningOpRef<ModuleOp> module = ModuleOp::create(UnknownLoc::get(context));
  SymbolTable symbols(*module);
  GraphProto &graph = *file.getModel().mutable_graph();
  Inputs inputs = declareInputs(graph, options, symbols, note);
  ap::EntryOp train = ap::addEntry(*module, ap::trainEntry);
  Budget budget(file.getSize());
  Weights weights(file, options, symbols, budget);
  std::set<std::string> warnings;
  auto build = [&](ap::EntryOp op) {
    Entry entry{{TensorBuilder::atBlockEnd(op, op.getBody()), budget, warnings,
                 /*isTraining=*/op == train},
                weights};
    buildOutputs(graph, lowerGraph(file.getModel(), inputs, entry), options, symbols, inputs);
    entry.finish();
    auto isLoss = [](ap::OutputOp output) { return output.getLabel() == "loss"; };
    if (llvm::any_of(op.getBody()->getOps<ap::OutputOp>(), isLoss))
      for (const std::string &name : entry.integerOps)
        warnings.insert("no gradient passes the integers of " + name +
                        ", so the weights before them do not train as in the float model");
    return entry.needsEvaluation;
  };
  if (build(train))
    build(ap::addEntry(*module, ap::evaluateEntry));

  ImportedModel model{.warnings = {warnings.begin(), warnings.end()}, .storage = storage};
  weights.finish(model);
  model.sources = file.getPaths();
  model.program = printVerified(*module);
  return model;
}

} // namespace
} // namespace autopar::onnx

autopar::ImportedModel autopar::importOnnx(const std::string &path, const ImportOptions &options) {
  std::string note;
  try {
    return onnx::importModel(path, options, note);
  } catch (const Error &error) {
    throw Error(path + ": " + error.what() + note);
  }
}
