#include "Pipeline.h"

#include "autopar/Support/Error.h"

namespace autopar {

static bool runs(dist::RepeatOp loop, int microBatch) {
  return loop.getFirst() <= microBatch && microBatch < loop.getFirst() + loop.getCount();
}

Pipeline::Pipeline(ap::EntryOp entry, const Timeline &timeline) : timeline(timeline) {
  for (dist::RepeatOp op : timeline.getChunks()) {
    Loop &loop = loops.emplace_back(Loop{op, {{}}});
    for (Operation &inner : *op.getBody()) {
      kinds[timeline.getTime(&inner)] = static_cast<TaskKind>(loop.tasks.size() - 1);
      loop.tasks.back().push_back(&inner);
      if (isa<dist::SuspendOp>(inner))
        loop.tasks.emplace_back();
      else if (auto send = dyn_cast<dist::SendOp>(inner))
        ends[send.getLink()].push_back(send);
      else if (auto receive = dyn_cast<dist::ReceiveOp>(inner))
        ends[receive.getLink()].push_back(receive);
    }
  }
  if (loops.empty())
    return;
  auto lists = entry->getAttrOfType<ArrayAttr>(dist::scheduleName);
  if (!lists || lists.size() != 1)
    throw Error("entry '" + entry.getLabel().str() + "' has a pipeline but no schedule");
  for (const Action &action : parseActions(cast<StringAttr>(lists[0]).getValue()))
    add(action);
}

void Pipeline::add(const Action &action) {
  Step step{action};
  const Task &task = action.task;
  if (action.kind == Action::Kind::Run) {
    auto *loop = llvm::find_if(loops, [&](Loop &candidate) {
      return candidate.op.getChunk() == task.chunk && runs(candidate.op, task.microBatch);
    });
    if (auto kind = static_cast<size_t>(task.kind);
        loop != loops.end() && kind < loop->tasks.size())
      steps.push_back({action, loop->op, loop->tasks[kind]});
    return;
  }
  for (Operation *end : ends.lookup(action.link)) {
    if (!runs(end->getParentOfType<dist::RepeatOp>(), task.microBatch))
      continue;
    if (auto send = dyn_cast<dist::SendOp>(end))
      step.send = send;
    else
      step.receive = cast<dist::ReceiveOp>(end);
  }
  bool isCopy = action.kind == Action::Kind::Copy;
  if (isCopy ? !step.send || !step.receive : !step.send == !step.receive)
    throw Error("the schedule's '" + printActions({&action, 1}) + "' fits no link of its stage");
  steps.push_back(step);
}

int64_t Pipeline::getMostHeld(function_ref<SmallVector<Value>(Block &)> getValues) const {
  // For each loop, the bytes that each kind of task is the last to use.
  DenseMap<Operation *, std::array<int64_t, 3>> freed;
  for (dist::RepeatOp loop : timeline.getChunks()) {
    std::array<int64_t, 3> &bytes = freed[loop] = {};
    for (Value value : getValues(*loop.getBody()))
      if (isa<OpResult>(value))
        bytes[static_cast<size_t>(getTaskAt(timeline.getLastUse(value)))] += bytesOf(value);
  }
  int64_t held = 0, most = 0;
  for (const Step &step : steps) {
    if (!step.loop)
      continue;
    const std::array<int64_t, 3> &bytes = freed.at(step.loop);
    if (step.action.task.kind == TaskKind::Forward)
      most = std::max(most, held += llvm::sum_of(bytes));
    held -= bytes[static_cast<size_t>(step.action.task.kind)];
  }
  return most;
}

} // namespace autopar
