#ifndef AUTOPAR_PLANNER_SEARCH_H
#define AUTOPAR_PLANNER_SEARCH_H

#include "autopar/Dialect/Ops.h"
#include "autopar/Planner/StepTime.h"

namespace autopar {

/// The bytes that a strategy lets a rank use.
struct MemoryLimit {
  /// It replaces the device's memory.
  std::optional<int64_t> given;
  int64_t most = INT64_MAX;

  int64_t get(int64_t deviceBytes) const {
    return std::clamp<int64_t>(given.value_or(deviceBytes), 1, most);
  }
};

/// The memory of a class of ranks, in bytes.
struct MemoryUse {
  int64_t peakBytes = 0, parameterBytes = 0, optimizerBytes = 0, activationBytes = 0;
  int64_t limit = 1;

  bool fits() const { return peakBytes <= limit; }
  double getFill() const { return static_cast<double>(peakBytes) / static_cast<double>(limit); }
};

/// The figures that compiling a strategy gives.
struct Outcome {
  /// The strategy, with what the passes chose, such as layouts and cuts.
  proto::Strategy strategy;
  StepTime time;
  /// Bytes on the rank that needs the most memory.
  int64_t peakBytes = 0;
  /// For each program of the report. The limit is what the smallest of its devices offers.
  std::vector<MemoryUse> memory;

  /// The class that comes nearest to its limit, or is furthest beyond it.
  MemoryUse findFullest(const MemoryLimit &limit) const;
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
  MemoryLimit memoryLimit;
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
