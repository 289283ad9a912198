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
  /// Whether its blocks have `blockSize` threads however few it needs, as in a batch.
  bool fillsBlocks = false;

  /// Whether a team keeps its row in registers. `stages` then has one entry, for all of them.
  bool holdsRows = false;
  /// If not 0, only so many teams take the rows in turn. Each block is a part of their sums.
  int64_t rowTeams = 0;
  /// The outputs that stay in registers, since only later stages need them.
  std::vector<int> unstored;

  /// The iterations of some loops, those that a stage does at once counted as one.
  int64_t countSteps(ArrayRef<int> loops, const TeamStage &stage) const;
  int64_t getNumSlots() const;
  int64_t getNumThreads() const;
  int64_t getNumBlocks() const;
};

/// The launches that compute a kernel. All take its arguments and then the temporaries.
struct GpuLaunches {
  std::vector<GpuKernel> launches;
  /// In bytes.
  std::vector<int64_t> temporaries;
};

/// What chooseLaunches knows of a kernel's tensors.
struct KernelTensors {
  std::vector<int64_t> bytes;
  /// The outputs that nothing reads after the kernel.
  std::vector<int> unused;
};

GpuLaunches chooseLaunches(Kernel kernel, const KernelTensors &tensors, bool isInBatch);

/// The number of lanes that makes the narrowest contiguous access along a loop 16 bytes.
int64_t chooseLanes(const Stage &stage, int loop, int64_t size);
/// The instructions that each iteration of the loop takes.
int64_t countInstructions(const Stage &stage, int loop);

} // namespace autopar

#endif // AUTOPAR_LIB_TARGET_CUDA_LAUNCHES_H
