#include "autopar/Pipeline/Simulator.h"

#include "TaskTable.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Rendezvous.h"

#include <algorithm>
#include <cmath>

namespace autopar {
namespace {

using enum TaskKind;

/// The pipeline's sizes and kinds of tasks, as read from a schedule.
struct Contents {
  struct Chunk {
    int stage = -1;
    /// The chunk has the tasks of this kind and of those before it.
    TaskKind lastKind = Forward;
  };
  std::vector<Chunk> chunks;
  int microBatches = 0;
};

Contents readContents(const Schedule &schedule, int numChunks) {
  Contents contents = {std::vector<Contents::Chunk>(numChunks)};
  int64_t numTasks = 0;
  for (const std::vector<Task> &tasks : schedule)
    numTasks += std::ssize(tasks);
  bool hasBackward = false;
  for (int stage = 0; stage < std::ssize(schedule); ++stage) {
    for (const Task &task : schedule[stage]) {
      if (task.chunk < 0 || task.chunk >= numChunks)
        throw Error("task " + task.str() + " is outside the " + std::to_string(numChunks) +
                    " chunks that have costs");
      if (task.microBatch < 0 || task.microBatch > numTasks)
        throw Error("task " + task.str() + " is outside the schedule's micro-batches");
      Contents::Chunk &chunk = contents.chunks[task.chunk];
      if (chunk.stage >= 0 && chunk.stage != stage)
        throw Error("task " + task.str() + " is on stage " + std::to_string(stage) +
                    ", but its chunk is on stage " + std::to_string(chunk.stage));
      chunk = {stage, std::max(chunk.lastKind, task.kind)};
      contents.microBatches = std::max(contents.microBatches, task.microBatch + 1);
      hasBackward |= task.kind != Forward;
    }
  }
  if (hasBackward)
    for (Contents::Chunk &chunk : contents.chunks)
      chunk.lastKind = std::max(chunk.lastKind, Backward);
  return contents;
}

void checkEachTaskOnce(const Schedule &schedule, const Contents &contents) {
  int numChunks = static_cast<int>(contents.chunks.size());
  TaskTable<uint8_t> counts(numChunks, contents.microBatches);
  for (const std::vector<Task> &tasks : schedule)
    for (const Task &task : tasks)
      if (++counts[task] > 1)
        throw Error("the schedule has task " + task.str() + " twice");
  for (int microBatch = 0; microBatch < contents.microBatches; ++microBatch)
    for (int chunk = 0; chunk < numChunks; ++chunk)
      for (TaskKind kind : {Forward, Backward, Weights})
        if (Task task = {kind, chunk, microBatch};
            kind <= contents.chunks[chunk].lastKind && counts[task] == 0)
          throw Error("the schedule lacks task " + task.str());
}

double getCost(TaskKind kind, const ChunkCost &cost, TaskKind lastKind) {
  if (kind == Backward)
    return lastKind == Weights ? cost.backward : cost.backward + cost.weights;
  return kind == Forward ? cost.forward : cost.weights;
}

/// Each stage gets the spans of the tasks that it reaches.
std::vector<std::vector<Simulation::Span>>
runTasks(const Schedule &schedule, std::span<const ChunkCost> costs, const Contents &contents) {
  constexpr double notRun = -1;
  int numChunks = static_cast<int>(costs.size()), sequence = 0;
  TaskTable<double> ends(numChunks, contents.microBatches, notRun);
  std::vector<std::vector<Simulation::Span>> allSpans(schedule.size());
  advanceStages(static_cast<int>(schedule.size()), [&](int stage) {
    std::vector<Simulation::Span> &spans = allSpans[stage];
    size_t first = spans.size();
    while (spans.size() < schedule[stage].size()) {
      const Task &task = schedule[stage][spans.size()];
      std::optional<Task> predecessor = getPredecessor(task, numChunks);
      double ready = predecessor ? ends[*predecessor] : 0;
      if (ready == notRun)
        break;
      double begin = std::max(ready, spans.empty() ? 0 : spans.back().end);
      ends[task] =
          begin + getCost(task.kind, costs[task.chunk], contents.chunks[task.chunk].lastKind);
      spans.push_back({begin, ends[task], sequence++});
    }
    return spans.size() > first;
  });
  return allSpans;
}

void checkFinished(const Schedule &schedule, const Simulation &run, const Contents &contents) {
  auto getName = [](int stage) { return "stage " + std::to_string(stage); };
  auto getBlockage = [&](int stage) -> std::optional<Blockage> {
    if (run.spans[stage].size() == schedule[stage].size())
      return std::nullopt;
    const Task &task = schedule[stage][run.spans[stage].size()];
    Task needed = getPredecessor(task, static_cast<int>(contents.chunks.size())).value();
    return Blockage{task.str() + ", which needs " + needed.str(),
                    contents.chunks[needed.chunk].stage};
  };
  for (int stage = 0; stage < std::ssize(schedule); ++stage)
    if (getBlockage(stage))
      throw Error("the schedule would deadlock:" + describeDeadlock(stage, getName, getBlockage));
}

int countPeakInFlight(std::span<const Task> tasks, const Contents &contents) {
  int inFlight = 0, peak = 0;
  for (const Task &task : tasks) {
    if (task.kind == Forward)
      peak = std::max(peak, ++inFlight);
    if (task.kind == contents.chunks[task.chunk].lastKind)
      --inFlight;
  }
  return peak;
}

} // namespace

void checkCosts(std::span<const ChunkCost> costs) {
  for (size_t chunk = 0; chunk < costs.size(); ++chunk)
    for (double cost : {costs[chunk].forward, costs[chunk].backward, costs[chunk].weights})
      if (!std::isfinite(cost) || cost < 0)
        throw Error("the costs of chunk " + std::to_string(chunk) +
                    " must be finite and at least 0");
}

Simulation simulate(const Schedule &schedule, std::span<const ChunkCost> costs) {
  checkCosts(costs);
  Contents contents = readContents(schedule, static_cast<int>(costs.size()));
  checkEachTaskOnce(schedule, contents);
  Simulation run;
  run.spans = runTasks(schedule, costs, contents);
  checkFinished(schedule, run, contents);

  for (size_t stage = 0; stage < schedule.size(); ++stage) {
    run.peakInFlight.push_back(countPeakInFlight(schedule[stage], contents));
    if (!run.spans[stage].empty())
      run.totalTime = std::max(run.totalTime, run.spans[stage].back().end);
  }
  // Adding up the gaps gives exactly 0 where there is none, which subtracting the work would not.
  double idle = 0;
  for (const std::vector<Simulation::Span> &spans : run.spans) {
    double time = 0;
    for (const Simulation::Span &span : spans) {
      idle += span.begin - time;
      time = span.end;
    }
    idle += run.totalTime - time;
  }
  if (run.totalTime > 0)
    run.bubbleFraction = idle / (run.totalTime * static_cast<double>(schedule.size()));
  return run;
}

} // namespace autopar
