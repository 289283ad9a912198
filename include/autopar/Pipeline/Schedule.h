#ifndef AUTOPAR_PIPELINE_SCHEDULE_H
#define AUTOPAR_PIPELINE_SCHEDULE_H

#include <compare>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace autopar {

/// Backward computes a chunk's input gradients. It also computes the weights' gradients, unless
/// the schedule has Weights tasks.
enum class TaskKind : uint8_t { Forward, Backward, Weights };

/// A part of a chunk's work on one micro-batch. The model's chunks are numbered from its inputs on.
struct Task {
  TaskKind kind = TaskKind::Forward;
  int chunk = 0;
  int microBatch = 0;

  /// "F2.5" is the forward task of chunk 2 on micro-batch 5; the other kinds are B and W.
  std::string str() const;
  auto operator<=>(const Task &) const = default;
};

/// The time of each task of a chunk, in any unit. Zero is allowed.
struct ChunkCost {
  double forward = 1, backward = 1, weights = 1;
};

enum class ScheduleKind : uint8_t { GPipe, OneForwardOneBackward, Interleaved, ZbH1, ZbV };

/// Reads "gpipe", "1f1b", "interleaved", "zb-h1" or "zb-v". Throws Error.
ScheduleKind parseScheduleKind(std::string_view name);
std::string_view getName(ScheduleKind kind);

/// The kind of schedule, and the numbers of stages and chunks that it is made for.
struct PipelineShape {
  ScheduleKind kind = ScheduleKind::OneForwardOneBackward;
  int stages = 1;
  int chunksPerStage = 1;

  int getNumChunks() const { return stages * chunksPerStage; }
  /// Chunks go round the stages, or under ZB-V down and up again.
  int getStage(int chunk) const;
  bool hasWeightsTasks() const { return kind == ScheduleKind::ZbH1 || kind == ScheduleKind::ZbV; }
};

/// For each stage, its tasks in the order in which it runs them.
using Schedule = std::vector<std::vector<Task>>;

/// `costs` has one entry for each chunk; a schedule may use them to place its tasks. Each chunk
/// takes the micro-batches in ascending order. Throws Error if the shape does not suit its kind.
Schedule makeSchedule(const PipelineShape &shape, int microBatches,
                      std::span<const ChunkCost> costs);
/// The schedule of a program without a backward pass, which has only Forward tasks.
Schedule makeForwardSchedule(const PipelineShape &shape, int microBatches);

} // namespace autopar

#endif // AUTOPAR_PIPELINE_SCHEDULE_H
