#include "Target.h"

#include "Target/Emit/Lower.h"
#include "autopar/Dialect/Arithmetic.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace autopar {

/// Integer ops round to bf16, since few CPUs can and the others would call a library for each lane.
static void expandRounding(arith::TruncFOp op) {
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  Value x = op.getIn();
  auto vector = dyn_cast<VectorType>(x.getType());
  Arithmetic word(builder, builder.getI32Type(), vector ? vector.getNumElements() : 1);
  Value bits = word.make<arith::BitcastOp>(word.getRegisterType(), x), half = word.integer(16);
  Value odd = word.make<arith::AndIOp>(word.make<arith::ShRUIOp>(bits, half), word.integer(1));
  Value nearest =
      word.make<arith::AddIOp>(bits, word.make<arith::AddIOp>(odd, word.integer(0x7fff)));
  nearest = word.select(word.of(builder.getF32Type()).compare(Predicate::Ne, x, x),
                        word.integer(0x7fc00000), nearest);
  nearest = word.convert(word.make<arith::ShRUIOp>(nearest, half), builder.getI16Type());
  op.replaceAllUsesWith(word.make<arith::BitcastOp>(op.getType(), nearest));
  op.erase();
}

LogicalResult lowerKernels(ModuleOp module) {
  module.walk([](arith::TruncFOp op) {
    if (getElementTypeOrSelf(op.getType()).isBF16())
      expandRounding(op);
  });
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
