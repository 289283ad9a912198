#include "autopar/Compiler/Compiler.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  autopar::registerDialects(registry);
  autopar::registerPasses();
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "Runs autopar's passes on MLIR text or bytecode\n", registry));
}
