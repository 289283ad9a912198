#ifndef AUTOPAR_TOOLS_RUN_PLAN_H
#define AUTOPAR_TOOLS_RUN_PLAN_H

#include "Dataset.h"
#include "Status.h"

namespace autopar::run {

/// The options, checked against the executable and the data before any weight is read.
struct Plan {
  /// Throws Error.
  explicit Plan(Options options);

  /// Of a run that has not started. Reads data for the checksum.
  Status getFirstStatus() const;

  Options options;
  std::shared_ptr<const LoadedExecutable> executable;
  Dataset data;
  std::optional<Dataset> heldOut;
  int64_t steps, evaluationSteps = 0;
  /// Gradient merge's k.
  int64_t stepsPerUpdate;
  /// None if the run does not train, or the program takes no rate.
  std::optional<LearningRate> rate;
};

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_PLAN_H
