#ifndef AUTOPAR_TEST_UNIT_CORE_PIPELINES_H
#define AUTOPAR_TEST_UNIT_CORE_PIPELINES_H

#include "autopar/Pipeline/Actions.h"

#include <ostream>
#include <random>

namespace autopar {

inline std::ostream &operator<<(std::ostream &out, const PipelineShape &shape) {
  return out << getName(shape.kind) << " on " << shape.stages << " x " << shape.chunksPerStage;
}

inline std::vector<PipelineShape> getShapes(int stages) {
  using enum ScheduleKind;
  return {{GPipe, stages, 1},       {OneForwardOneBackward, stages, 1},
          {Interleaved, stages, 2}, {Interleaved, stages, 3},
          {ZbH1, stages, 1},        {ZbV, stages, 2}};
}

/// From a few values, so that many tasks end at the same time and many take none.
inline std::vector<ChunkCost> drawCosts(int numChunks, std::mt19937 &random) {
  constexpr double values[] = {0, 0, 1, 1, 2, 0.3, 7};
  auto draw = [&] { return values[random() % std::size(values)]; };
  std::vector<ChunkCost> costs(numChunks);
  for (ChunkCost &cost : costs)
    cost = {draw(), draw(), draw()};
  return costs;
}

/// One line of tasks for each stage.
inline Schedule parseSchedule(std::initializer_list<std::string_view> lines) {
  Schedule schedule;
  for (std::string_view line : lines) {
    std::vector<Task> &tasks = schedule.emplace_back();
    for (const Action &action : parseActions(line))
      tasks.push_back(action.task);
  }
  return schedule;
}

} // namespace autopar

#endif // AUTOPAR_TEST_UNIT_CORE_PIPELINES_H
