#ifndef AUTOPAR_PASSES_PASSES_H
#define AUTOPAR_PASSES_PASSES_H

#include "autopar/Analysis/Activations.h"
#include "autopar/Dialect/Exec.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"

namespace autopar {

/// The base of the passes. It reads a serial program first, and reports an Error that `apply`
/// throws.
class ProgramPass : public OperationPass<ModuleOp> {
protected:
  using OperationPass::OperationPass;
  void runOnOperation() override;
  virtual LogicalResult apply(ModuleOp module, const proto::Strategy &strategy) = 0;
};

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "autopar/Passes/Passes.h.inc"

/// Adds the passes that turn a serial program into one program per class of ranks. Without a
/// file, the strategy is the module's.
void buildParallelPipeline(OpPassManager &passes, const std::string &strategyFile = "");
/// The same up to `factorize`, and up to `schedule`, after which tensors are still global.
void buildFrontPipeline(OpPassManager &passes, const std::string &strategyFile = "");
void buildGlobalPipeline(OpPassManager &passes, const std::string &strategyFile = "");

/// Adds the passes that make the partitioned programs ready to be written as an executable.
void buildExecPipeline(OpPassManager &passes, bool recordsUsage = false);

/// Gives the ops of a serial program their origins, and parses the strings in its attributes. Does
/// nothing the second time. Throws Error.
void readProgram(ModuleOp module);

/// Fails unless the module is as users may write it: globals, and @train, @evaluate or both.
LogicalResult verifySerialProgram(ModuleOp module);
/// Adds @evaluate to a serial program that lacks it: @train with no dropout and no writes.
/// Either way it has no custom gradients afterwards.
ap::EntryOp deriveEvaluate(ModuleOp module);

/// Fails, naming the pass that is missing, unless every global has a layout.
LogicalResult requireLayouts(ModuleOp module);

/// Fails unless, too, every value is taken in the layout that it is given in.
LogicalResult requireResharded(ModuleOp module);

/// Fails unless every op that uses the time axis is in a loop, and only a loop's accumulations
/// leave it. The module must be resharded.
LogicalResult requireOutlined(ModuleOp module);

/// Fails unless each pipeline has a schedule, and values cross its chunks only through links.
LogicalResult requireScheduled(ModuleOp module);

/// Fails if a layout names stages or uses the pipeline axis.
LogicalResult requireNoStages(ModuleOp module);

/// Like suggest, for a pattern that matches none of the names.
std::string suggestPattern(StringRef pattern, ArrayRef<std::string> names);

/// Adds a count of the entry's runs to the state, and returns it with this run included.
Tensor countRuns(TensorBuilder &builder, SymbolTable &symbols, StringRef name);
/// `x` % `divisor` == 0.
Tensor isMultiple(const Tensor &x, int64_t divisor);

/// Merges the equal ops in each block of `root`, whatever their origins, and erases dead ones.
void mergeEqualOps(Operation *root);

/// Canonicalises `root` and merges its common subexpressions.
void simplify(Operation *root);

/// Fails, naming the pass that is missing, unless every op in the entries has a sharding rule or is
/// a step of a redistribution.
LogicalResult requirePrimitives(ModuleOp module);

} // namespace autopar

#endif // AUTOPAR_PASSES_PASSES_H
