#ifndef AUTOPAR_TOOLS_RUN_TRACE_H
#define AUTOPAR_TOOLS_RUN_TRACE_H

#include "autopar/Runtime/Trainer.h"

namespace autopar::run {

/// A timeline of steps in Chrome's trace format, with each rank as a process of the trace.
class Trace {
public:
  /// All processes make one together, which sets their common time 0.
  explicit Trace(Trainer &trainer);

  /// Adds the instructions that `call` has the trainer run.
  void record(int64_t step, FunctionRef<void()> call);
  int64_t getNumSteps() const { return numSteps; }
  /// Process 0 writes the ranks of all. Throws Error.
  void write(const std::string &path);

private:
  using Time = std::chrono::steady_clock::time_point;

  void addRank(int rank, int64_t step, std::span<const TimedInstruction> instructions);
  /// `members` are further ones of the event, in JSON.
  void add(int rank, char phase, const std::string &name, Time time, const std::string &members);

  Trainer &trainer;
  Time origin;
  /// The events in JSON, each after a comma.
  std::string events;
  int64_t numSteps = 0, numCollectives = 0;
};

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_TRACE_H
