#include "Target.h"

#include "Target/Emit/Lower.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace autopar {

LogicalResult lowerKernels(ModuleOp module) {
  // The maths library has what is left, through LLVM's intrinsics where those are accurate.
  RewritePatternSet calls(module.getContext());
  populateMathToLibmConversionPatterns(calls);
  if (failed(expandPolynomials(module)) ||
      failed(rewriteOps(module, llvm::IsaPred<math::ExpM1Op, math::Log1pOp, math::ErfOp>,
                        std::move(calls))))
    return failure();
  LLVMTypeConverter types(module.getContext());
  RewritePatternSet patterns(module.getContext());
  populateBodyConversions(types, patterns);
  populateFuncToLLVMConversionPatterns(types, patterns);
  LLVMConversionTarget target(*module.getContext());
  target.addLegalOp<ModuleOp>();
  return applyFullConversion(module, target, std::move(patterns));
}

} // namespace autopar
