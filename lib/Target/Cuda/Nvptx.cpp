#include "Nvptx.h"

#include "Target/Emit/Llvm.h"
#include "Target/Emit/Lower.h"
#include "autopar/Core/Executable.h"
#include "autopar/Core/File.h"
#include "autopar/Dialect/Arithmetic.h"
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

#include <numbers>

namespace autopar {

void loadGpuDialects(MLIRContext &context) {
  registerGPUDialectTranslation(context);
  registerNVVMDialectTranslation(context);
  context.loadDialect<gpu::GPUDialect, memref::MemRefDialect, NVVM::NVVMDialect>();
}

/// e^x is 2^(x log2 e), by the hardware's ex2. The product's rounding error would grow with x, so
/// it is put back by the first term of its series, which leaves an error of 2 ulp.
static void expandExp(math::ExpOp op) {
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  auto vector = dyn_cast<VectorType>(op.getType());
  Arithmetic b(builder, builder.getF32Type(), vector ? vector.getNumElements() : 1);
  // Beyond these the result is 0 or infinite. An infinite x would make the error NaN.
  Value x = b.make<arith::MinimumFOp>(b.make<arith::MaximumFOp>(op.getOperand(), b.constant(-128)),
                                      b.constant(128));
  Value exponent = b.make<arith::MulFOp>(x, b.constant(std::numbers::log2e));
  constexpr double high = std::numbers::ln2_v<float>, low = std::numbers::ln2 - high;
  Value error = b.make<math::FmaOp>(exponent, b.constant(-high), x);
  error = b.make<math::FmaOp>(exponent, b.constant(-low), error);
  op.replaceAllUsesWith(b.make<arith::MulFOp>(b.make<math::Exp2Op>(exponent),
                                              b.make<arith::AddFOp>(error, b.constant(1))));
  op.erase();
}

static bool hasInstruction(Operation *op) {
  auto tanh = dyn_cast<math::TanhOp>(op);
  return tanh && tanh.getFastmath() == arith::FastMathFlags::afn;
}

static LogicalResult lowerToNvvm(gpu::GPUModuleOp module) {
  MLIRContext *context = module.getContext();
  LLVMTypeConverter types(context);
  configureGpuToNVVMTypeConverter(types);

  // Only what has neither an instruction nor a polynomial calls libdevice.
  RewritePatternSet calls(context);
  populateLibDeviceConversionPatterns(types, calls);
  ConversionTarget withoutFunctions(*context);
  withoutFunctions.markUnknownOpDynamicallyLegal([](Operation *op) {
    return hasInstruction(op) || (!isTranscendental(op) && !isa<math::PowFOp, arith::RemFOp>(op));
  });
  if (failed(applyPartialConversion(module, withoutFunctions, std::move(calls))))
    return failure();

  RewritePatternSet patterns(context);
  populateBodyConversions(types, patterns);
  populateFinalizeMemRefToLLVMConversionPatterns(types, patterns);
  populateGpuToNVVMConversionPatterns(types, patterns, /*benefit=*/0);
  LLVMConversionTarget target(*context);
  target.addLegalDialect<NVVM::NVVMDialect>();
  target.addLegalOp<gpu::GPUModuleOp>();
  // The conversion drops the attribute that makes a parameter an array.
  StringRef byValue = LLVM::LLVMDialect::getByValAttrName();
  DenseMap<StringAttr, Attribute> arrays;
  for (gpu::GPUFuncOp function : module.getOps<gpu::GPUFuncOp>())
    arrays[function.getNameAttr()] = function.getArgAttr(0, byValue);
  if (failed(applyFullConversion(module, target, std::move(patterns))))
    return failure();
  for (LLVM::LLVMFuncOp function : module.getOps<LLVM::LLVMFuncOp>())
    if (Attribute array = arrays.lookup(function.getNameAttr()))
      function.setArgAttr(0, byValue, array);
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
  module.walk([](math::ExpOp op) {
    if (getElementTypeOrSelf(op.getType()).isF32())
      expandExp(op);
  });
  if (succeeded(expandPolynomials(module, hasInstruction))) {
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
