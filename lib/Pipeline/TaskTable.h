#ifndef AUTOPAR_LIB_PIPELINE_TASKTABLE_H
#define AUTOPAR_LIB_PIPELINE_TASKTABLE_H

#include "autopar/Pipeline/Schedule.h"

#include <optional>

namespace autopar {

/// A value for every task that a pipeline may have.
template <typename T>
class TaskTable {
public:
  TaskTable(int numChunks, int microBatches, const T &initial = {})
      : numChunks(numChunks), values(size_t(3) * numChunks * microBatches, initial) {}

  T &operator[](const Task &task) { return values[getIndex(task)]; }
  const T &operator[](const Task &task) const { return values[getIndex(task)]; }

private:
  size_t getIndex(const Task &task) const {
    return (size_t(task.microBatch) * numChunks + task.chunk) * 3 + size_t(task.kind);
  }

  int numChunks;
  std::vector<T> values;
};

/// The task that must end before this one begins; the first chunk's Forward task has none.
inline std::optional<Task> getPredecessor(const Task &task, int numChunks) {
  auto [kind, chunk, microBatch] = task;
  if (kind == TaskKind::Weights)
    return Task{TaskKind::Backward, chunk, microBatch};
  if (kind == TaskKind::Forward)
    return chunk == 0 ? std::nullopt : std::optional(Task{kind, chunk - 1, microBatch});
  return chunk + 1 == numChunks ? Task{TaskKind::Forward, chunk, microBatch}
                                : Task{kind, chunk + 1, microBatch};
}

/// Calls `advance(stage)`, which takes the stage as far as it can go and says whether it moved,
/// until no stage moves. Only neighbours on the ring of stages are likely to unblock each other, so
/// the sweeps alternate in direction.
template <typename Advance>
void advanceStages(int stages, Advance advance) {
  for (bool moved = true, isDown = true; moved; isDown = !isDown) {
    moved = false;
    for (int i = 0; i < stages; ++i)
      moved |= advance(isDown ? i : stages - 1 - i);
  }
}

/// Throws Error if a cost is negative or not finite.
void checkCosts(std::span<const ChunkCost> costs);

/// Adds the Weights tasks to a valid schedule that has none, where its stages would be idle. No
/// stage then has more than `limit` in flight, provided that none had before.
Schedule placeWeightsTasks(const Schedule &order, int microBatches,
                           std::span<const ChunkCost> costs, int limit);

} // namespace autopar

#endif // AUTOPAR_LIB_PIPELINE_TASKTABLE_H
