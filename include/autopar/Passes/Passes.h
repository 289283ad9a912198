#ifndef AUTOPAR_PASSES_PASSES_H
#define AUTOPAR_PASSES_PASSES_H

#include "autopar/Analysis/Activations.h"
#include "autopar/Dialect/Dist.h"
#include "autopar/strategy.pb.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"

namespace autopar {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "autopar/Passes/Passes.h.inc"

/// Adds the passes that turn a serial program into one program per class of ranks. Without a
/// file, the strategy is the module's.
void buildParallelPipeline(OpPassManager &passes, const std::string &strategyFile = "");
/// The same up to `factorize`, and up to `schedule`, after which tensors are still global.
void buildFrontPipeline(OpPassManager &passes, const std::string &strategyFile = "");
void buildGlobalPipeline(OpPassManager &passes, const std::string &strategyFile = "");

/// The module's `dist.strategy`, or the default strategy. Reports a malformed one.
std::optional<proto::Strategy> getStrategy(ModuleOp module);

/// Fails unless the module is as users may write it: globals, and @train, @evaluate or both.
LogicalResult verifySerialProgram(ModuleOp module);
/// Adds @evaluate to a serial program that lacks it: @train with no dropout and no writes.
/// Either way it has no custom gradients afterwards.
ap::EntryOp deriveEvaluate(ModuleOp module);

/// Fails, naming the pass that is missing, unless every global has a layout.
LogicalResult requireLayouts(ModuleOp module);

/// Fails unless, too, every value is taken in the layout that it is given in.
LogicalResult requireResharded(ModuleOp module);

/// Of a resharded module. Fails unless what uses time is in a loop, and only a loop's accumulations
/// leave it.
LogicalResult requireOutlined(ModuleOp module);

/// Fails if a layout names stages or uses the pipeline axis.
LogicalResult requireNoStages(ModuleOp module);

/// Like suggest, for a pattern that matches none of the names.
std::string suggestPattern(StringRef pattern, ArrayRef<std::string> names);

/// The body of a pass that the strategy turns on: runs `apply` if `isWanted`, and reports an Error
/// that it throws.
LogicalResult applyStrategy(ModuleOp module, function_ref<bool(const proto::Strategy &)> isWanted,
                            function_ref<LogicalResult(const proto::Strategy &)> apply);

/// Adds a count of the entry's runs to the state, and returns it with this run included.
Tensor countRuns(TensorBuilder &builder, SymbolTable &symbols, StringRef name);
/// `x` % `divisor` == 0.
Tensor isMultiple(const Tensor &x, int64_t divisor);

/// Canonicalises `root` and merges its common subexpressions.
void simplify(Operation *root);

/// Fails, naming the pass that is missing, unless every op in the entries has a sharding rule or is
/// a step of a redistribution.
LogicalResult requirePrimitives(ModuleOp module);

} // namespace autopar

#endif // AUTOPAR_PASSES_PASSES_H
