#include "autopar/Compiler/Import.h"

#include "Command.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Paths.h"
#include "llvm/ADT/StringRef.h"

#include <filesystem>

namespace autopar {
namespace {

namespace fs = std::filesystem;

ImportOptions readImportOptions(const Arguments &arguments) {
  ImportOptions options{.loss = arguments.getText("--loss"),
                        .lossOutput = arguments.getText("--loss-output"),
                        .isTraining = !arguments.has("--no-training")};
  for (const std::string &binding : arguments.getList("--dim")) {
    auto [name, text] = llvm::StringRef(binding).rsplit('=');
    int64_t size = 0;
    if (text.getAsInteger(10, size))
      throw Error("--dim takes NAME=SIZE, not '" + binding + "'");
    if (!options.dims.emplace(name, size).second)
      throw Error("--dim gives '" + name.str() + "' twice");
  }
  if (arguments.has("--trainable"))
    options.trainable = arguments.getList("--trainable");
  return options;
}

int runImport(const Arguments &arguments) {
  std::string file = arguments.getOperand(), weightsPath = arguments.getText("--weights");
  bool isPaddle = isPaddlePath(file);
  if (!isPaddle && arguments.has("--no-training"))
    throw Error("--no-training is for Paddle's programs; an ONNX file has its own mode");
  // A prefix may have dots that start no extension.
  fs::path name = fs::path(file).filename();
  std::error_code code;
  std::string programPath = arguments.getText(
      "-o", (fs::is_regular_file(file, code) ? name.stem() : name).string() + ".mlir");
  if (weightsPath.empty() && programPath != "-")
    weightsPath = fs::path(programPath).replace_extension(".weights.safetensors");
  std::string programFile = programPath == "-" ? "" : programPath;
  requireSeparateOutputs({}, {{"-o", programFile}, {"--weights", weightsPath}});

  ImportedModel model = (isPaddle ? importPaddle : importOnnx)(file, readImportOptions(arguments));
  checkNotSource(model, programFile);
  for (const std::string &warning : model.warnings)
    printWarning(warning);
  if (!model.whyNoWeights.empty() && !arguments.has("--weights"))
    printWarning("no weights are written: " + model.whyNoWeights);
  else if (!weightsPath.empty())
    saveWeights(model, weightsPath);
  writeOutput(programPath, model.program);
  return 0;
}

} // namespace

Command getImportCommand() {
  std::vector<Flag> flags = {
      {"-o", "FILE", "Where to write the program; default: MODEL.mlir; - prints it"},
      {"--weights", "FILE", "Where to write the weights; default: PROGRAM.weights.safetensors"},
      {"--dim", "NAME=SIZE", "The size of a symbolic dimension", Flag::Use::Repeated},
      {"--trainable", "PATTERNS",
       "The ONNX initializers to train; default: the float ones of rank 1 or more",
       Flag::Use::Repeated},
      {"--loss", "KIND",
       "cross_entropy or mse adds that loss and the input 'labels'; none keeps all outputs"},
      {"--loss-output", "NAME", "The output that the loss takes, or that is the loss"},
      {"--no-training", "", "Leave dropout and batch statistics off in a Paddle program"}};
  return {"import", "Turn an ONNX or Paddle model into a serial program and its weights", "MODEL",
          flags, runImport};
}

} // namespace autopar
