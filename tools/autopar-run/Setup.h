#ifndef AUTOPAR_TOOLS_RUN_SETUP_H
#define AUTOPAR_TOOLS_RUN_SETUP_H

#include "Dataset.h"
#include "Status.h"

namespace autopar::run {

/// The options, checked against the executable and the data before any weight is read.
struct Setup {
  /// Throws Error.
  explicit Setup(Options options);

  /// Sets the last step, and the learning rate that depends on it. Throws Error.
  void setSteps(int64_t count);

  /// The status of a run that has not started. Reads data for the checksum.
  Status getFirstStatus() const;
  std::string describeRates() const;

  Options options;
  std::shared_ptr<const LoadedExecutable> executable;
  Dataset data;
  std::optional<Dataset> heldOut;
  int64_t steps = 0, evaluationSteps = 0;
  /// The number of steps whose gradients are accumulated (`gradient_merge.k_steps`).
  int64_t stepsPerUpdate;
  /// None if the run does not train, or the program takes no rate.
  std::optional<LearningRate> rate;
};

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_SETUP_H
