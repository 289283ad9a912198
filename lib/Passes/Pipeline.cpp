#include "autopar/Passes/Passes.h"

#include "mlir/Transforms/Passes.h"

namespace autopar {

void buildFrontPipeline(OpPassManager &passes, const std::string &strategyFile) {
  passes.addPass(createAnnotatePass({strategyFile}));
  passes.addPass(createAmpPass());
  passes.addPass(createDecomposePass());
  passes.addPass(createMeanCountsPass());
  passes.addPass(createFactorizePass());
}

void buildGlobalPipeline(OpPassManager &passes, const std::string &strategyFile) {
  // What to compute.
  buildFrontPipeline(passes, strategyFile);
  passes.addPass(createMicroBatchPass());
  passes.addPass(createCompletePass());
  passes.addPass(createSequencePass());
  passes.addPass(createStagesPass());
  passes.addPass(createBackwardPass());
  passes.addPass(createRecomputePass());
  passes.addPass(createRegatherPass());
  passes.addPass(createShardingPass());
  passes.addPass(createGradientMergePass());
  passes.addPass(createDgcPass());
  passes.addPass(createLocalSgdPass());
  passes.addPass(createOptimizerPass());
  passes.addPass(createChecksPass());
  passes.addPass(createCSEPass());
  passes.addPass(createCompletePass());
  // Who says what to whom, and when.
  passes.addPass(createReshardPass());
  passes.addPass(createOutlinePass());
  passes.addPass(createPlacePass());
  passes.addPass(createBucketPass());
  passes.addPass(createSchedulePass());
}

void buildParallelPipeline(OpPassManager &passes, const std::string &strategyFile) {
  buildGlobalPipeline(passes, strategyFile);
  passes.addPass(createPartitionPass());
}

} // namespace autopar
