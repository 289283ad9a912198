#ifndef AUTOPAR_LIB_TARGET_EMIT_LOWER_H
#define AUTOPAR_LIB_TARGET_EMIT_LOWER_H

#include "autopar/Dialect/Types.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"

namespace autopar {

/// Loads the dialects that every target's kernels are written in and lowered through.
void loadKernelDialects(MLIRContext &context);

/// Applies the patterns to the chosen ops, and to what they become, and leaves the others alone.
LogicalResult rewriteOps(ModuleOp module, function_ref<bool(Operation *)> isChosen,
                         RewritePatternSet patterns);
bool isTranscendental(Operation *op);
/// Turns transcendental functions of f32 into polynomials, but for those that are kept.
LogicalResult expandPolynomials(ModuleOp module, function_ref<bool(Operation *)> isKept = nullptr);
/// The conversions to the LLVM dialect of what a kernel's body holds.
void populateBodyConversions(const LLVMTypeConverter &types, RewritePatternSet &patterns);

} // namespace autopar

#endif // AUTOPAR_LIB_TARGET_EMIT_LOWER_H
