#ifndef AUTOPAR_LIB_TARGET_CUDA_LAUNCHES_H
#define AUTOPAR_LIB_TARGET_CUDA_LAUNCHES_H

#include "autopar/Analysis/Kernel.h"

namespace autopar {

constexpr int64_t warpSize = 32;
/// With no more threads than this, each may have all 255 registers.
constexpr int64_t blockSize = 256;

/// How the threads of a team run one stage. In each list of loops, the vector loop is the last.
struct TeamStage {
  /// The parallel loops that are not among the slots', and the sequential ones.
  std::vector<int> outer, inner;
  int vectorLoop = noLoop;
  /// The consecutive iterations of the vector loop that a thread does at once; it divides their
  /// number.
  int64_t lanes = 1;
  /// Whether the threads divide the inner iterations and combine their totals, or the outer ones.
  bool sharesInner = false;
};

/// One launch. Its grid has a team of threads for each *slot*: an iteration of `slotLoops`, and one
/// of `parts`. The parts of a reduction divide its terms, and those of a scatter its targets.
struct GpuKernel {
  Kernel kernel;
  std::vector<int> slotLoops;
  std::vector<TeamStage> stages;
  /// A power of two: at most a warp, or else the whole block.
  int64_t team = 1;
  int64_t parts = 1;
  /// In a reduction with several parts, the loop whose counter is the part.
  int partLoop = noLoop;

  /// The iterations of some loops, those that a stage does at once counted as one.
  int64_t countSteps(ArrayRef<int> loops, const TeamStage &stage) const;
  int64_t getNumSlots() const { return countSteps(slotLoops, stages.front()) * parts; }
  int64_t getNumThreads() const;
  int64_t getNumBlocks() const;
};

/// The launches that compute a kernel. All take its arguments and then the temporaries.
struct GpuLaunches {
  std::vector<GpuKernel> launches;
  /// In bytes.
  std::vector<int64_t> temporaries;
};

GpuLaunches chooseLaunches(const Kernel &kernel, int numTensors);

} // namespace autopar

#endif // AUTOPAR_LIB_TARGET_CUDA_LAUNCHES_H
