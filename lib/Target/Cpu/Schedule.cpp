#include "Schedule.h"

#include "Target/Emit/Iteration.h"

namespace autopar {

/// A task of this many elements outweighs the cost of starting it.
constexpr int64_t chunkElements = 4096;
/// A body this short is unrolled to hide the latency of its accumulator.
constexpr size_t shortBody = 24;

static StageSchedule scheduleStage(const Kernel &kernel, const Stage &stage, int64_t vectorBytes) {
  int64_t widest = 4;
  for (const Node &node : stage.nodes)
    if (node.type.isF64())
      widest = 8;
  int64_t lanes = vectorBytes / widest;

  std::vector<int> parallel = stage.parallelLoops, sequential = stage.sequentialLoops;
  StageSchedule schedule;
  double least = INFINITY;
  for (int loop : llvm::concat<int>(parallel, sequential)) {
    double cost = getVectorCost(stage, loop, std::min(lanes, kernel.loopSizes[loop]));
    if (cost <= least && (mayReorder(stage) || llvm::is_contained(parallel, loop))) {
      least = cost;
      schedule.vectorLoop = loop;
    }
  }

  for (std::vector<int> *loops : {&parallel, &sequential}) {
    std::ranges::stable_partition(*loops, [&](int loop) { return loop != schedule.vectorLoop; });
    llvm::append_range(schedule.loops, *loops);
  }
  if (schedule.vectorLoop == noLoop)
    return schedule;
  // Walking down columns, a wider step also uses more of each page.
  if (!sequential.empty() && stage.nodes.size() <= shortBody)
    lanes *= llvm::is_contained(parallel, schedule.vectorLoop) ? 4 : 2;
  schedule.lanes = std::min<int64_t>(lanes, static_cast<int64_t>(llvm::bit_floor<uint64_t>(
                                                kernel.loopSizes[schedule.vectorLoop])));
  return schedule;
}

KernelSchedule scheduleKernel(const Kernel &kernel, int64_t vectorBytes) {
  KernelSchedule schedule;
  for (const Stage &stage : kernel.stages)
    schedule.stages.push_back(scheduleStage(kernel, stage, vectorBytes));

  if (kernel.rowLoops) {
    schedule.taskLoops = *kernel.rowLoops;
  } else {
    const Stage &stage = kernel.stages.front();
    StageSchedule &own = schedule.stages.front();
    auto isTaskLoop = [&](int loop) {
      return loop != own.vectorLoop && llvm::is_contained(stage.parallelLoops, loop);
    };
    llvm::copy_if(own.loops, std::back_inserter(schedule.taskLoops), isTaskLoop);
    llvm::erase_if(own.loops, isTaskLoop);
    if (llvm::is_contained(stage.parallelLoops, own.vectorLoop)) {
      int64_t perStep = own.lanes * kernel.getTripCount(stage.sequentialLoops);
      int64_t chunk = own.lanes * llvm::divideCeilSigned(chunkElements, perStep);
      schedule.chunks = llvm::divideCeilSigned(kernel.loopSizes[own.vectorLoop], chunk);
      schedule.chunk = schedule.chunks > 1 ? chunk : 0;
    }
  }
  schedule.tasks = kernel.getTripCount(schedule.taskLoops) * schedule.chunks;
  return schedule;
}

} // namespace autopar
