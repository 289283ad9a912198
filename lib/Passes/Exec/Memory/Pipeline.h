#ifndef AUTOPAR_LIB_PASSES_EXEC_MEMORY_PIPELINE_H
#define AUTOPAR_LIB_PASSES_EXEC_MEMORY_PIPELINE_H

#include "Analysis/Timeline.h"
#include "autopar/Pipeline/Actions.h"

namespace autopar {

/// A stage's schedule, with the ops that its actions stand for. Empty in an entry that has none.
class Pipeline {
public:
  struct Step {
    Action action;
    /// Of a Run: the loop, and the ops of the task.
    dist::RepeatOp loop;
    ArrayRef<Operation *> ops;
    /// Of a transfer: the ends that are on this stage.
    dist::SendOp send;
    dist::ReceiveOp receive;
  };

  /// Throws Error if the schedule does not fit the entry's loops.
  Pipeline(ap::EntryOp entry, const Timeline &timeline);

  /// Without the tasks that have no ops.
  ArrayRef<Step> getSteps() const { return steps; }
  /// Of a time in a chunk's loop.
  TaskKind getTaskAt(size_t time) const { return kinds.at(time); }
  /// The most bytes that the micro-batches under way hold at one time, of the values that
  /// `getValues` picks from each loop's body.
  int64_t getMostHeld(function_ref<SmallVector<Value>(Block &)> getValues) const;

private:
  struct Loop {
    dist::RepeatOp op;
    SmallVector<SmallVector<Operation *>, 3> tasks;
  };

  void add(const Action &action);

  const Timeline &timeline;
  SmallVector<Loop> loops;
  DenseMap<size_t, TaskKind> kinds;
  /// By link, for each of the loops that have one.
  DenseMap<int64_t, SmallVector<Operation *>> ends;
  std::vector<Step> steps;
};

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_EXEC_MEMORY_PIPELINE_H
