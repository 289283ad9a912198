#include "Lower.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace autopar {

static constexpr std::array<StringRef, 8> transcendentals{"math.exp",   "math.expm1", "math.log",
                                                          "math.log1p", "math.tanh",  "math.erf",
                                                          "math.sin",   "math.cos"};

void loadKernelDialects(MLIRContext &context) {
  registerBuiltinDialectTranslation(context);
  registerLLVMDialectTranslation(context);
  context
      .loadDialect<arith::ArithDialect, cf::ControlFlowDialect, func::FuncDialect,
                   LLVM::LLVMDialect, math::MathDialect, scf::SCFDialect, vector::VectorDialect>();
}

LogicalResult rewriteOps(ModuleOp module, function_ref<bool(Operation *)> isChosen,
                         RewritePatternSet patterns) {
  SmallVector<Operation *> ops;
  module.walk([&](Operation *op) {
    if (isChosen(op))
      ops.push_back(op);
  });
  GreedyRewriteConfig config;
  config.setStrictness(GreedyRewriteStrictness::ExistingAndNewOps)
      .setScope(&module.getBodyRegion())
      .enableConstantCSE(false)
      .enableFolding(false);
  return applyOpPatternsGreedily(ops, std::move(patterns), config);
}

bool isTranscendental(Operation *op) {
  return llvm::is_contained(transcendentals, op->getName().getStringRef());
}

LogicalResult expandPolynomials(ModuleOp module, function_ref<bool(Operation *)> isKept) {
  RewritePatternSet patterns(module.getContext());
  populateMathPolynomialApproximationPatterns(
      patterns, [](StringRef name) { return llvm::is_contained(transcendentals, name); });
  auto isChosen = [&](Operation *op) { return isTranscendental(op) && !(isKept && isKept(op)); };
  return rewriteOps(module, isChosen, std::move(patterns));
}

void populateBodyConversions(const LLVMTypeConverter &types, RewritePatternSet &patterns) {
  populateSCFToControlFlowConversionPatterns(patterns);
  populateVectorToLLVMConversionPatterns(types, patterns, /*reassociateFPReductions=*/true);
  populateMathToLLVMConversionPatterns(types, patterns);
  arith::populateArithToLLVMConversionPatterns(types, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  ub::populateUBToLLVMConversionPatterns(types, patterns);
}

} // namespace autopar
