#include "autopar/Compiler/Compiler.h"
#include "autopar/Core/File.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Paths.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/raw_ostream.h"

/// Reads the input here, since MLIR's own main has no limit on its size or nesting.
static mlir::LogicalResult run(const std::string &input, const std::string &outputPath,
                               mlir::DialectRegistry &registry) {
  auto config = mlir::MlirOptMainConfig::createFromCLOptions();
  std::string name = input == "-" ? "<stdin>" : input, text, result;
  if (input != "-" && outputPath != "-")
    autopar::requireSeparateOutputs({{"the program", input}}, {{"-o", outputPath}});
  if (!config.shouldShowDialects() && !config.shouldListPasses())
    text = autopar::readFile(input == "-" ? "/dev/stdin" : input);
  autopar::checkProgramDepth(text, name);
  llvm::raw_string_ostream buffer(result);
  if (failed(mlir::MlirOptMain(outputPath == "-" ? static_cast<llvm::raw_ostream &>(llvm::outs())
                                                 : buffer,
                               llvm::MemoryBuffer::getMemBufferCopy(text, name), registry, config)))
    return mlir::failure();
  if (outputPath != "-")
    autopar::writeFile(outputPath, result);
  return mlir::success();
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  mlir::DialectRegistry registry;
  autopar::registerDialects(registry);
  autopar::registerPasses();
  auto [input, output] = mlir::registerAndParseCLIOptions(
      argc, argv, "Runs autopar's passes on MLIR text or bytecode\n", registry);
  try {
    return mlir::asMainReturnCode(run(input, output, registry));
  } catch (const autopar::Error &error) {
    llvm::errs() << "autopar-opt: error: " << error.what() << '\n';
    return 1;
  }
}
