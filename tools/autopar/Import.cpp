#include "autopar/Compiler/Import.h"

#include "Command.h"
#include "autopar/Core/File.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Paths.h"
#include "llvm/Support/raw_ostream.h"

#include <filesystem>

namespace autopar {
namespace {

namespace fs = std::filesystem;

class ImportCommand final : public Command {
public:
  explicit ImportCommand(cl::OptionCategory &category)
      : Command("import", "Turn an ONNX file into a serial program and its weights", category) {}

  void run() override {
    std::string programPath = output, weightsPath = weights;
    if (programPath.empty())
      programPath = fs::path(file.getValue()).filename().replace_extension(".mlir");
    if (weightsPath.empty() && programPath != "-")
      weightsPath = fs::path(programPath).replace_extension(".weights.safetensors");
    std::string programFile = programPath == "-" ? "" : programPath;
    requireSeparateOutputs({}, {{"-o", programFile}, {"--weights", weightsPath}});

    OnnxModel model = importOnnx(file, readOptions());
    checkNotSource(model, programFile);
    for (const std::string &warning : model.warnings)
      llvm::errs() << "autopar: warning: " << warning << '\n';
    if (!weightsPath.empty())
      saveWeights(model, weightsPath);
    if (programPath == "-")
      llvm::outs() << model.program;
    else
      writeFile(programPath, model.program);
  }

private:
  OnnxOptions readOptions() const {
    OnnxOptions options{.loss = loss, .lossOutput = lossOutput};
    for (const std::string &binding : dims) {
      auto [name, text] = llvm::StringRef(binding).rsplit('=');
      int64_t size = 0;
      if (text.getAsInteger(10, size))
        throw Error("--dim takes NAME=SIZE, not '" + binding + "'");
      if (!options.dims.emplace(name, size).second)
        throw Error("--dim gives '" + name.str() + "' twice");
    }
    if (!trainable.empty())
      options.trainable.emplace(trainable.begin(), trainable.end());
    return options;
  }

  cl::opt<std::string> file{cl::Positional, cl::Required, cl::desc("MODEL.onnx"), cl::sub(command),
                            cl::cat(category)};
  cl::opt<std::string> output{
      "o", cl::value_desc("FILE"), cl::sub(command),
      cl::desc("Where to write the program; default: MODEL.mlir; - prints it"), cl::cat(category)};
  cl::opt<std::string> weights{
      "weights", cl::value_desc("FILE"), cl::sub(command),
      cl::desc("Where to write the weights; default: PROGRAM.weights.safetensors"),
      cl::cat(category)};
  cl::list<std::string> dims{"dim",
                             cl::CommaSeparated,
                             cl::value_desc("NAME=SIZE"),
                             cl::sub(command),
                             cl::desc("The size of a symbolic dimension"),
                             cl::cat(category)};
  cl::list<std::string> trainable{
      "trainable",
      cl::CommaSeparated,
      cl::value_desc("PATTERNS"),
      cl::sub(command),
      cl::desc("The initializers to train; default: the float ones of rank 1 or more"),
      cl::cat(category)};
  cl::opt<std::string> loss{
      "loss", cl::value_desc("KIND"), cl::sub(command),
      cl::desc(
          "cross_entropy or mse adds that loss and the input 'labels'; none keeps all outputs"),
      cl::cat(category)};
  cl::opt<std::string> lossOutput{"loss-output", cl::value_desc("NAME"), cl::sub(command),
                                  cl::desc("The output that the loss takes, or that is the loss"),
                                  cl::cat(category)};
};

} // namespace

std::unique_ptr<Command> createImportCommand(cl::OptionCategory &category) {
  return std::make_unique<ImportCommand>(category);
}

} // namespace autopar
