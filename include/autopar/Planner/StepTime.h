#ifndef AUTOPAR_PLANNER_STEPTIME_H
#define AUTOPAR_PLANNER_STEPTIME_H

#include "autopar/Planner/Cost.h"

namespace autopar {

/// A simulated step. Each stage is represented by the rank that computes longest.
struct StepTime {
  struct Span {
    /// "F0.3" for a pipeline's task, "compute", "micro-batches" or "communication".
    std::string name;
    double begin, end;
  };

  double seconds = 0;
  /// These add up to `seconds`, and are means over the stages. Communication is what computation
  /// does not hide.
  double computeSeconds = 0, communicationSeconds = 0, idleSeconds = 0;
  /// On unequal devices, the two ranks of one stage whose compute times differ most.
  struct Imbalance {
    int slowRank = 0, fastRank = 0;
    double slowSeconds = 0, fastSeconds = 0;
  } imbalance;
  /// The spans of the step's first entry, by stage.
  std::vector<std::vector<Span>> timeline;
};

/// The instruction's compute time, or 0 if it is no work of the device's.
double getWorkSeconds(const proto::Instruction &instruction, const CostModel &cost);

/// `shares` says of each following entry in what share of the steps it runs.
StepTime predictStep(const proto::Executable &executable, const CostModel &cost,
                     const std::map<std::string, double> &shares);

} // namespace autopar

#endif // AUTOPAR_PLANNER_STEPTIME_H
