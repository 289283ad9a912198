// Why no stage waits forever: of the transfers that have not happened, take the first in the global
// order. Both its stages list it before all the others, and the tasks that they list before it need
// only transfers that stand earlier still. So both reach it.

#include "autopar/Pipeline/Actions.h"

#include "TaskTable.h"
#include "autopar/Pipeline/Simulator.h"
#include "autopar/Support/Error.h"

#include <algorithm>
#include <tuple>

namespace autopar {
namespace {

/// Where and when a task runs.
struct Slot {
  int stage = -1;
  Simulation::Span span;

  /// Orders the tasks by their ends, each after all that it waits for. Only a task that takes no
  /// time can end together with one that it waits for.
  auto getKey() const { return std::tuple(span.end, span.begin == span.end, span.sequence); }
  /// Is true for the tasks up to some key, which include all that `later` waits for.
  bool endsBefore(const Slot &later) const {
    return span.end <= later.span.begin && getKey() < later.getKey();
  }
};

/// A link in one micro-batch.
struct Transfer {
  int link, microBatch;
  const Slot *producer, *consumer;

  Action getAction(Action::Kind kind) const { return {kind, {.microBatch = microBatch}, link}; }
};

void checkLink(const Link &link, int numChunks, bool hasBackward) {
  auto getPosition = [&](const Task &task) {
    return task.kind == TaskKind::Forward ? task.chunk : 2 * numChunks - 1 - task.chunk;
  };
  auto refuse = [&](const char *reason) {
    return Error("the link from " + link.from.str() + " to " + link.to.str() + reason);
  };
  for (const Task &task : {link.from, link.to})
    if (task.chunk < 0 || task.chunk >= numChunks ||
        task.kind > (hasBackward ? TaskKind::Backward : TaskKind::Forward))
      throw refuse(" must join Forward or Backward tasks that the schedule has");
  if (getPosition(link.from) >= getPosition(link.to))
    throw refuse(" must lead to a later task");
}

/// `transfers` are those that touch the stage, in the global order.
std::vector<Action> planStage(int stage, std::span<const Task> tasks, const TaskTable<Slot> &slots,
                              std::span<const Transfer> transfers) {
  using enum Action::Kind;
  std::vector<Transfer> sends, receives;
  for (const Transfer &transfer : transfers)
    if (transfer.producer->stage != transfer.consumer->stage)
      (transfer.producer->stage == stage ? sends : receives).push_back(transfer);
  for (std::vector<Transfer> *list : {&sends, &receives})
    std::ranges::stable_sort(*list, {}, [](const Transfer &t) { return t.consumer->getKey(); });

  std::vector<Action> actions;
  auto start = transfers.begin();
  auto send = sends.begin(), receive = receives.begin();
  // Null stands for the end of the list.
  auto addTransfersBefore = [&](const Slot *next) {
    auto isOver = [&](const Slot *slot) { return next == nullptr || slot->endsBefore(*next); };
    for (; start != transfers.end() && isOver(start->producer); ++start) {
      bool isFromHere = start->producer->stage == stage, isToHere = start->consumer->stage == stage;
      actions.push_back(start->getAction(!isFromHere ? Receive : isToHere ? Copy : Send));
    }
    for (; send != sends.end() && isOver(send->consumer); ++send)
      actions.push_back(send->getAction(Wait));
    for (; receive != receives.end() && receive->consumer == next; ++receive)
      actions.push_back(receive->getAction(Wait));
  };
  for (const Task &task : tasks) {
    addTransfersBefore(&slots[task]);
    actions.push_back({Run, task});
  }
  addTransfersBefore(nullptr);
  return actions;
}

} // namespace

std::vector<std::vector<Action>> planActions(const Schedule &schedule,
                                             std::span<const ChunkCost> costs,
                                             std::span<const Link> links) {
  Simulation run = simulate(schedule, costs);
  int stages = static_cast<int>(schedule.size()), numChunks = static_cast<int>(costs.size());
  int microBatches = 0;
  bool hasBackward = false;
  for (const std::vector<Task> &tasks : schedule)
    for (const Task &task : tasks) {
      microBatches = std::max(microBatches, task.microBatch + 1);
      hasBackward |= task.kind == TaskKind::Backward;
    }
  TaskTable<Slot> slots(numChunks, microBatches);
  for (int stage = 0; stage < stages; ++stage)
    for (size_t i = 0; i < schedule[stage].size(); ++i)
      slots[schedule[stage][i]] = {stage, run.spans[stage][i]};

  std::vector<std::vector<Transfer>> transfers(stages);
  for (int link = 0; link < std::ssize(links); ++link) {
    checkLink(links[link], numChunks, hasBackward);
    auto [from, to] = links[link];
    for (int microBatch = 0; microBatch < microBatches; ++microBatch) {
      from.microBatch = to.microBatch = microBatch;
      Transfer transfer = {link, microBatch, &slots[from], &slots[to]};
      transfers[transfer.producer->stage].push_back(transfer);
      if (transfer.consumer->stage != transfer.producer->stage)
        transfers[transfer.consumer->stage].push_back(transfer);
    }
  }

  std::vector<std::vector<Action>> actions;
  for (int stage = 0; stage < stages; ++stage) {
    std::ranges::sort(transfers[stage], {}, [](const Transfer &transfer) {
      return std::pair(transfer.producer->getKey(), transfer.link);
    });
    actions.push_back(planStage(stage, schedule[stage], slots, transfers[stage]));
  }
  return actions;
}

} // namespace autopar
