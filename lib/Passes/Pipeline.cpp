#include "autopar/Passes/Passes.h"

#include "mlir/Transforms/Passes.h"

namespace autopar {

void buildParallelPipeline(OpPassManager &passes, const std::string &strategyFile) {
  // What to compute, on global tensors.
  passes.addPass(createAnnotatePass({strategyFile}));
  passes.addPass(createDecomposePass());
  passes.addPass(createFactorizePass());
  passes.addPass(createCompletePass());
  passes.addPass(createBackwardPass());
  passes.addPass(createOptimizerPass());
  passes.addPass(createChecksPass());
  passes.addPass(createCSEPass());
  passes.addPass(createCompletePass());
  // Who says what to whom.
  passes.addPass(createReshardPass());
  // Each rank's program.
  passes.addPass(createPartitionPass());
}

} // namespace autopar
