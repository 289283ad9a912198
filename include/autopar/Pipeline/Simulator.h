#ifndef AUTOPAR_PIPELINE_SIMULATOR_H
#define AUTOPAR_PIPELINE_SIMULATOR_H

#include "autopar/Pipeline/Schedule.h"

namespace autopar {

/// A schedule's run, with communication free. A micro-batch goes forward through the chunks and
/// backward through them again, and a Weights task needs its chunk's Backward task.
struct Simulation {
  struct Span {
    double begin = 0, end = 0;
    /// A number that is unique to the task, and larger than that of any task that it waits for.
    int sequence = 0;
  };
  /// The span of each task of the schedule.
  std::vector<std::vector<Span>> spans;
  double totalTime = 0;
  /// Idle time over total time, on average over the stages; 0 if nothing takes time.
  double bubbleFraction = 0;
  /// For each stage, the most pairs of a chunk and a micro-batch that are between the start of
  /// their first task and the end of their last.
  std::vector<int> peakInFlight;
};

/// Where a chunk has no Weights tasks, its Backward tasks take both costs. Throws Error if a task
/// is missing or repeated, or if the stages would wait for each other, naming the cycle.
Simulation simulate(const Schedule &schedule, std::span<const ChunkCost> costs);

} // namespace autopar

#endif // AUTOPAR_PIPELINE_SIMULATOR_H
