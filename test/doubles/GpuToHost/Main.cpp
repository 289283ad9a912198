// gpu-to-host STEM.mlir: makes a shared object for the driver's double from the kernels that the
// compiler dumped. Each becomes a function that runs one thread, and that calls a hook of
// Driver/Lowered.h for whatever only a GPU has: indices, barriers, shuffles and all memory.

#include "Host.h"
#include "Target/Cpu/Target.h"
#include "Target/Cuda/Nvptx.h"
#include "Target/Emit/Llvm.h"
#include "Target/Emit/Lower.h"
#include "autopar/Core/File.h"
#include "autopar/Support/Error.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"

using namespace autopar;
using namespace autopar::doubles;

/// The baseline has no masked accesses, so each lane's becomes a plain one under a branch.
static std::unique_ptr<llvm::TargetMachine> createMachine() {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  llvm::Triple triple(llvm::sys::getProcessTriple());
  std::string reason;
  const llvm::Target *target = llvm::TargetRegistry::lookupTarget(triple, reason);
  if (!target)
    throw Error(reason);
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
      triple, "", "", options, llvm::Reloc::PIC_, std::nullopt, llvm::CodeGenOptLevel::None));
}

static void convert(const std::string &path) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  loadKernelDialects(context);
  loadGpuDialects(context);
  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(path, &context);
  if (!module)
    throw Error("cannot read " + path);
  std::vector<HostKernel> kernels = replaceGpuOps(*module);
  llvm::LLVMContext codeContext;
  std::unique_ptr<llvm::Module> code;
  if (succeeded(lowerKernels(*module)))
    code = translateModuleToLLVMIR(*module, codeContext);
  if (!code)
    throw Error("cannot lower " + path);

  std::unique_ptr<llvm::TargetMachine> machine = createMachine();
  code->setTargetTriple(machine->getTargetTriple());
  code->setDataLayout(machine->createDataLayout());
  runPasses(*code, *machine, "function(scalarize-masked-mem-intrin)");
  connectHooks(*code, kernels);
  std::string object = emitFile(*code, *machine, llvm::CodeGenFileType::ObjectFile);
  writeFile(path.substr(0, path.rfind('.')) + loweredSuffix, linkSharedObject(object));
}

int main(int argc, char **argv) {
  try {
    if (argc != 2)
      throw Error("usage: gpu-to-host FILE.mlir");
    convert(argv[1]);
    return 0;
  } catch (const std::exception &error) {
    llvm::errs() << "gpu-to-host: " << error.what() << "\n";
    return 1;
  }
}
