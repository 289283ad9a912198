#ifndef AUTOPAR_TOOLS_RUN_LEARNINGRATE_H
#define AUTOPAR_TOOLS_RUN_LEARNINGRATE_H

#include <cstdint>

namespace autopar::run {

enum class Decay : uint8_t { Constant, Linear, Cosine };

/// A linear warm-up to `peak`, then a decay that would reach `floor` just after the last step. So
/// no step is wasted on a rate of 0.
struct LearningRate {
  double peak = 0, floor = 0;
  Decay decay = Decay::Constant;
  int64_t warmupSteps = 0, steps = 1;

  /// The rate of a step from 1 to `steps`.
  double at(int64_t step) const;
};

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_LEARNINGRATE_H
