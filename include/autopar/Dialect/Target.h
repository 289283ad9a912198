#ifndef AUTOPAR_DIALECT_TARGET_H
#define AUTOPAR_DIALECT_TARGET_H

#include "autopar/Strategy/Targets.h"

namespace autopar {

/// All that the ops and passes know of the device that a program is compiled for.
struct Target {
  /// Before `partition`, when all ranks share one program. It is a GPU if any rank is.
  explicit Target(const proto::Strategy &strategy) : Target(strategy, hasGpus(strategy)) {}
  Target(const proto::Strategy &strategy, bool isGpu);

  /// NCCL's maximum and minimum of floats drop NaN. CPUs beside GPUs run the same collectives.
  bool hasReductionsThatDropNans() const { return jobHasGpus; }
  /// Whether the runtime may lack a routine for an attention op, and need its expansion.
  bool needsAttentionFallback() const { return isGpu; }

  bool isGpu, jobHasGpus, allowsTf32;
  /// Whether it has instructions that multiply bf16 numbers.
  bool hasBf16;
  /// The rows of one round of a mixture of experts, or 0 for the compiler's choice.
  int64_t expertCapacity;
};

} // namespace autopar

#endif // AUTOPAR_DIALECT_TARGET_H
