#include "Nvptx.h"

#include "Target/Emit/Llvm.h"
#include "Target/Emit/Lower.h"
#include "autopar/Core/Executable.h"
#include "autopar/Core/File.h"
#include "autopar/Support/Error.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

namespace autopar {

void loadGpuDialects(MLIRContext &context) {
  registerGPUDialectTranslation(context);
  registerNVVMDialectTranslation(context);
  context.loadDialect<gpu::GPUDialect, memref::MemRefDialect, NVVM::NVVMDialect>();
}

static LogicalResult lowerToNvvm(gpu::GPUModuleOp module) {
  MLIRContext *context = module.getContext();
  LLVMTypeConverter types(context);
  configureGpuToNVVMTypeConverter(types);

  // Only what has neither an instruction nor a polynomial calls libdevice.
  RewritePatternSet calls(context);
  populateLibDeviceConversionPatterns(types, calls);
  ConversionTarget withoutFunctions(*context);
  withoutFunctions.markUnknownOpDynamicallyLegal(
      [](Operation *op) { return !isTranscendental(op) && !isa<math::PowFOp, arith::RemFOp>(op); });
  if (failed(applyPartialConversion(module, withoutFunctions, std::move(calls))))
    return failure();

  RewritePatternSet patterns(context);
  populateBodyConversions(types, patterns);
  populateFinalizeMemRefToLLVMConversionPatterns(types, patterns);
  populateGpuToNVVMConversionPatterns(types, patterns, /*benefit=*/0);
  LLVMConversionTarget target(*context);
  target.addLegalDialect<NVVM::NVVMDialect>();
  target.addLegalOp<gpu::GPUModuleOp>();
  if (failed(applyFullConversion(module, target, std::move(patterns))))
    return failure();
  SmallVector<UnrealizedConversionCastOp> casts;
  module.walk([&](UnrealizedConversionCastOp cast) { casts.push_back(cast); });
  reconcileUnrealizedCasts(casts);
  return success();
}

static std::unique_ptr<llvm::TargetMachine> createMachine(StringRef architecture) {
  llvm::Triple triple("nvptx64-nvidia-cuda");
  static const llvm::Target *target = [&] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    std::string reason;
    const llvm::Target *found = llvm::TargetRegistry::lookupTarget(triple, reason);
    if (!found)
      throw Error("LLVM cannot generate PTX: " + reason);
    return found;
  }();
  // As on a CPU, nothing is contracted. PTX 8.8 knows every architecture that a strategy may name.
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(
      target->createTargetMachine(triple, architecture, "+ptx88", options, std::nullopt));
}

std::string compilePtx(ModuleOp module, StringRef architecture) {
  const char *folder = std::getenv("AUTOPAR_DUMP_KERNELS");
  auto kernels = cast<gpu::GPUModuleOp>(module.getBody()->front());
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> code;
  std::string source;
  if (succeeded(expandPolynomials(module))) {
    if (llvm::raw_string_ostream stream(source); folder && *folder)
      module.print(stream);
    if (succeeded(lowerToNvvm(kernels)))
      code = translateModuleToLLVMIR(kernels, context, "kernels");
  }
  if (!code)
    throw Error("the kernels could not be lowered to NVVM");

  std::unique_ptr<llvm::TargetMachine> machine = createMachine(architecture);
  code->setTargetTriple(machine->getTargetTriple());
  code->setDataLayout(machine->createDataLayout());
  linkLibdevice(*code);
  runPasses(*code, *machine,
            "nvvm-reflect,always-inline,globaldce,function(sroa,early-cse,instcombine<no-verify-"
            "fixpoint>,simplifycfg,loop-mssa(loop-rotate,licm),loop(indvars),loop-unroll<O2>,"
            "instcombine<no-verify-fixpoint>,simplifycfg)");
  std::string ptx = emitFile(*code, *machine, llvm::CodeGenFileType::AssemblyFile);
  if (!source.empty()) {
    std::string stem = std::string(folder) + "/" + llvm::utohexstr(getChecksum(ptx), true, 16);
    writeFile(stem + ".mlir", source);
    writeFile(stem + ".ptx", ptx);
  }
  return ptx;
}

} // namespace autopar
