#include "autopar/Passes/Passes.h"

namespace autopar {

void buildFrontPipeline(OpPassManager &passes, const std::string &strategyFile) {
  passes.addPass(createAnnotatePass({strategyFile}));
  passes.addPass(createAmpPass());
  passes.addPass(createDecomposePass());
  passes.addPass(createExpertLoadsPass());
  passes.addPass(createMeanCountsPass());
  passes.addPass(createVerifyPass({"frontend"}));
  passes.addPass(createFactorizePass());
}

void buildGlobalPipeline(OpPassManager &passes, const std::string &strategyFile) {
  buildFrontPipeline(passes, strategyFile);
  // Propagate the shardings through the forward pass, and cut it into stages.
  passes.addPass(createMicroBatchPass());
  passes.addPass(createCompletePass());
  passes.addPass(createSequencePass());
  passes.addPass(createRepeatedFlopsPass());
  passes.addPass(createStagesPass());
  passes.addPass(createLossBlocksPass());
  passes.addPass(createBalanceLossPass());
  passes.addPass(createVerifyPass({"propagation"}));
  // Add the backward pass and the update.
  passes.addPass(createBackwardPass());
  passes.addPass(createRecomputePass());
  passes.addPass(createInterleaveLossPass());
  passes.addPass(createRegatherPass());
  passes.addPass(createShardingPass());
  passes.addPass(createGradientMergePass());
  passes.addPass(createDgcPass());
  passes.addPass(createLocalSgdPass());
  passes.addPass(createOptimizerPass());
  passes.addPass(createChecksPass());
  passes.addPass(createCsePass());
  passes.addPass(createCompletePass());
  passes.addPass(createRingPass());
  passes.addPass(createSyncReplicasPass());
  passes.addPass(createResidentWeightsPass());
  passes.addPass(createVerifyPass({"training"}));
  // Insert and order the collectives.
  passes.addPass(createReshardPass());
  passes.addPass(createOutlinePass());
  passes.addPass(createPlacePass());
  passes.addPass(createHideCollectivesPass());
  passes.addPass(createBucketPass());
  passes.addPass(createSchedulePass());
  passes.addPass(createVerifyPass({"spmd"}));
}

void buildParallelPipeline(OpPassManager &passes, const std::string &strategyFile) {
  buildGlobalPipeline(passes, strategyFile);
  passes.addPass(createPartitionPass());
}

void buildExecPipeline(OpPassManager &passes, bool recordsUsage) {
  passes.addPass(createFusePass());
  passes.addPass(createExpandPass());
  passes.addPass(createBatchPass());
  passes.addPass(createOverlapPass());
  passes.addPass(createAllocatePass({recordsUsage}));
  passes.addPass(createVerifyPass({"exec"}));
}

} // namespace autopar
