// Each schedule is one function that gives a stage's Forward and Backward tasks in order. In all of
// them a chunk takes its micro-batches in ascending order, so gradients add up alike.

#include "autopar/Pipeline/Schedule.h"

#include "TaskTable.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <algorithm>

namespace autopar {

using enum TaskKind;
using Tasks = std::vector<Task>;

static constexpr std::string_view names[] = {"gpipe", "1f1b", "interleaved", "zb-h1", "zb-v"};

std::string Task::str() const {
  return "FBW"[int(kind)] + std::to_string(chunk) + "." + std::to_string(microBatch);
}

std::string_view getName(ScheduleKind kind) { return names[int(kind)]; }

ScheduleKind parseScheduleKind(std::string_view name) {
  std::string word = checkWord("pipeline schedule", name, {std::begin(names), std::end(names)});
  return ScheduleKind(std::ranges::find(names, word) - std::begin(names));
}

int PipelineShape::getStage(int chunk) const {
  return kind == ScheduleKind::ZbV && chunk >= stages ? 2 * stages - 1 - chunk : chunk % stages;
}

/// Forward and Backward tasks in turn, the former `lead` tasks ahead. The stage then has `lead` + 1
/// in flight. Each of `rounds` says how many micro-batches pass through one chunk before the next.
static Tasks alternate(const PipelineShape &shape, int stage, const std::vector<int> &rounds,
                       int lead) {
  Tasks forward, backward, tasks;
  int first = 0;
  for (int count : rounds) {
    for (int lap = 0, last = shape.chunksPerStage - 1; lap <= last; ++lap)
      for (int microBatch = first; microBatch < first + count; ++microBatch) {
        forward.push_back({Forward, lap * shape.stages + stage, microBatch});
        backward.push_back({Backward, (last - lap) * shape.stages + stage, microBatch});
      }
    first += count;
  }
  for (int i = 0, count = static_cast<int>(forward.size()); i < count + lead; ++i) {
    if (i < count)
      tasks.push_back(forward[i]);
    if (i >= lead)
      tasks.push_back(backward[i - lead]);
  }
  return tasks;
}

static Tasks orderGPipe(const PipelineShape &shape, int stage, int microBatches) {
  return alternate(shape, stage, {microBatches}, microBatches);
}

/// A stage leads by just enough to keep the stages after it busy.
static Tasks orderOneForwardOneBackward(const PipelineShape &shape, int stage, int microBatches) {
  return alternate(shape, stage, {microBatches}, shape.stages - 1 - stage);
}

/// A round of fewer micro-batches than stages leaves the first stage idle until they come round
/// again. So a remainder lengthens the other rounds instead, and costs memory rather than time.
static Tasks orderInterleaved(const PipelineShape &shape, int stage, int microBatches) {
  int count = std::max(microBatches / shape.stages, 1);
  std::vector<int> rounds(count, microBatches / count);
  for (int i = 0; i < microBatches % count; ++i)
    ++rounds[i];
  int toLastChunk = (shape.chunksPerStage - 1) * rounds.front();
  return alternate(shape, stage, rounds, toLastChunk + 2 * (shape.stages - 1 - stage));
}

/// A stage has a chunk on the way down and one on the way up. In each turn both do a Forward and a
/// Backward task, on micro-batches that lie as far apart as the trip between those tasks is long.
/// The two trips add up to the same on every stage, and so does the memory.
static Tasks orderV(const PipelineShape &shape, int stage, int microBatches) {
  int p = shape.stages, down = stage, up = 2 * p - 1 - stage, below = p - 1 - stage;
  Tasks tasks;
  auto add = [&](TaskKind kind, int chunk, int microBatch) {
    if (microBatch >= 0 && microBatch < microBatches)
      tasks.push_back({kind, chunk, microBatch});
  };
  for (int turn = -p - below; turn < microBatches + below; ++turn) {
    add(Forward, up, turn + stage);
    add(Backward, up, turn);
    // The micro-batches that enter before the first is back do so early, while the stage is idle.
    if (turn < 0)
      add(Forward, down, turn + p + below);
    else if (turn >= below)
      add(Forward, down, turn + p);
    add(Backward, down, turn - below);
  }
  return tasks;
}

static Tasks order(const PipelineShape &shape, int stage, int microBatches) {
  switch (shape.kind) {
  case ScheduleKind::GPipe:
    return orderGPipe(shape, stage, microBatches);
  case ScheduleKind::Interleaved:
    return orderInterleaved(shape, stage, microBatches);
  case ScheduleKind::ZbV:
    return orderV(shape, stage, microBatches);
  case ScheduleKind::OneForwardOneBackward:
  case ScheduleKind::ZbH1:
    break;
  }
  return orderOneForwardOneBackward(shape, stage, microBatches);
}

static Schedule orderStages(const PipelineShape &shape, int microBatches) {
  if (shape.stages < 1 || shape.chunksPerStage < 1 || microBatches < 1)
    throw Error("a pipeline needs at least one stage, one chunk on each and one micro-batch");
  if (int chunks = shape.kind == ScheduleKind::ZbV ? 2 : 1;
      shape.kind != ScheduleKind::Interleaved && shape.chunksPerStage != chunks)
    throw Error("schedule " + quote(getName(shape.kind)) + " needs " +
                (chunks == 1 ? "one chunk" : "two chunks") + " on each stage, not " +
                std::to_string(shape.chunksPerStage));
  Schedule schedule;
  for (int stage = 0; stage < shape.stages; ++stage)
    schedule.push_back(order(shape, stage, microBatches));
  return schedule;
}

Schedule makeSchedule(const PipelineShape &shape, int microBatches,
                      std::span<const ChunkCost> costs) {
  Schedule schedule = orderStages(shape, microBatches);
  if (std::ssize(costs) != shape.getNumChunks())
    throw Error("the pipeline has " + std::to_string(shape.getNumChunks()) + " chunks, but " +
                std::to_string(costs.size()) + " costs");
  checkCosts(costs);
  // No stage may hold more than the first does under 1F1B.
  if (shape.hasWeightsTasks())
    return placeWeightsTasks(schedule, microBatches, costs, shape.getNumChunks());
  return schedule;
}

Schedule makeForwardSchedule(const PipelineShape &shape, int microBatches) {
  Schedule schedule = orderStages(shape, microBatches);
  for (Tasks &tasks : schedule)
    std::erase_if(tasks, [](const Task &task) { return task.kind != Forward; });
  return schedule;
}

} // namespace autopar
