#ifndef AUTOPAR_PLANNER_SEARCH_H
#define AUTOPAR_PLANNER_SEARCH_H

#include "autopar/Dialect/Ops.h"
#include "autopar/Planner/StepTime.h"

namespace autopar {

/// The figures that compiling a strategy gives.
struct Outcome {
  /// The strategy, with what the passes chose, such as layouts and cuts.
  proto::Strategy strategy;
  StepTime time;
  /// Bytes on the rank that needs the most memory.
  int64_t peakBytes = 0, parameterBytes = 0, optimizerBytes = 0, activationBytes = 0;
};

/// A plan that was not chosen.
struct Alternative {
  proto::Strategy strategy;
  double seconds = 0;
  int64_t peakBytes = 0;
  /// Whether it was compiled. If not, its figures are estimates.
  bool isExact = false;
  std::string whyItLost;
};

struct Plan {
  /// Without a search, only its strategy is set.
  Outcome outcome;
  int64_t memoryLimit = 0;
  /// The fastest first.
  std::vector<Alternative> alternatives;
};

/// Throws Error for a strategy that it refuses. Calls with different `thread` numbers may overlap.
/// Number 0 is the caller's thread, which gets all trials of context parallelism.
using CompileTrial = function_ref<Outcome(const proto::Strategy &strategy, int thread)>;

/// Fills in the keys that a strategy with `auto` leaves unset. `factorized` is the program on one
/// rank after `factorize`. The plan does not depend on `numThreads`. Throws Error if nothing fits.
Plan searchPlan(ModuleOp factorized, const proto::Strategy &given, CompileTrial compile,
                int numThreads);

/// "dp=2,pp=2, 1f1b, 4 micro-batches, ZeRO-1"
std::string summarize(const proto::Strategy &strategy);
/// "1.5 GiB" and "12.3 ms"
std::string printBytes(double bytes);
std::string printSeconds(double seconds);

} // namespace autopar

#endif // AUTOPAR_PLANNER_SEARCH_H
