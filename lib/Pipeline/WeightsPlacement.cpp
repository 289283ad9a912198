// Nothing waits for a Weights task, so a stage puts it off until there is a gap to fill or a
// Forward task needs its memory. The open question is a gap that is shorter than the task: filling
// it saves this stage time and delays the others. A few answers are tried, and the fastest is kept.

#include "TaskTable.h"

#include <algorithm>
#include <deque>

namespace autopar {
namespace {

struct Stage {
  size_t next = 0;
  double time = 0;
  int inFlight = 0;
  /// The Weights tasks that are put off, oldest first.
  std::deque<Task> postponed;
};

class Placement {
public:
  /// A Weights task enters a gap if no more than the share `overhang` of it sticks out.
  Placement(const Schedule &order, int microBatches, std::span<const ChunkCost> costs, int limit,
            double overhang)
      : schedule(order.size()), order(order), costs(costs), limit(limit), overhang(overhang),
        stages(order.size()), ends(static_cast<int>(costs.size()), microBatches, notRun) {
    advanceStages(static_cast<int>(order.size()), [&](int stage) { return advance(stage); });
    for (int stage = 0; stage < std::ssize(stages); ++stage) {
      while (!stages[stage].postponed.empty())
        runPostponed(stage);
      totalTime = std::max(totalTime, stages[stage].time);
    }
  }

  Schedule schedule;
  double totalTime = 0;

private:
  static constexpr double notRun = -1;

  /// A stage moves only once it is known when its next task can begin, and so how long the gap is.
  bool advance(int stage) {
    size_t &next = stages[stage].next, first = next;
    for (; next < order[stage].size(); ++next) {
      const Task &task = order[stage][next];
      std::optional<Task> predecessor = getPredecessor(task, static_cast<int>(costs.size()));
      double ready = predecessor ? ends[*predecessor] : 0;
      if (ready == notRun)
        break;
      while (shouldRunPostponed(stages[stage], task, ready))
        runPostponed(stage);
      run(stage, task, ready);
    }
    return next > first;
  }

  bool shouldRunPostponed(const Stage &stage, const Task &next, double ready) const {
    if (stage.postponed.empty())
      return false;
    if (next.kind == TaskKind::Forward && stage.inFlight >= limit)
      return true;
    double cost = costs[stage.postponed.front().chunk].weights;
    return cost * (1 - overhang) <= std::max(ready - stage.time, 0.0);
  }

  void run(int index, const Task &task, double ready) {
    Stage &stage = stages[index];
    bool isForward = task.kind == TaskKind::Forward;
    const ChunkCost &cost = costs[task.chunk];
    stage.time = std::max(stage.time, ready) + (isForward ? cost.forward : cost.backward);
    ends[task] = stage.time;
    schedule[index].push_back(task);
    Task weights = {TaskKind::Weights, task.chunk, task.microBatch};
    if (isForward)
      ++stage.inFlight;
    else if (cost.weights == 0)
      stage.postponed.push_front(weights);
    else
      stage.postponed.push_back(weights);
  }

  void runPostponed(int index) {
    Stage &stage = stages[index];
    schedule[index].push_back(stage.postponed.front());
    stage.time += costs[stage.postponed.front().chunk].weights;
    stage.postponed.pop_front();
    --stage.inFlight;
  }

  const Schedule &order;
  std::span<const ChunkCost> costs;
  int limit;
  double overhang;
  std::vector<Stage> stages;
  TaskTable<double> ends;
};

} // namespace

Schedule placeWeightsTasks(const Schedule &order, int microBatches,
                           std::span<const ChunkCost> costs, int limit) {
  Schedule best;
  double bestTime = 0;
  // The first overhang is not quite 0, so that rounding cannot keep a task out of a gap of its own
  // length.
  for (double overhang : {1e-6, 0.25, 0.5, 0.75, 0.99}) {
    Placement placement(order, microBatches, costs, limit, overhang);
    if (best.empty() || placement.totalTime < bestTime) {
      best = std::move(placement.schedule);
      bestTime = placement.totalTime;
    }
  }
  return best;
}

} // namespace autopar
