#include "LearningRate.h"

#include <cmath>
#include <numbers>

namespace autopar::run {

double LearningRate::at(int64_t step) const {
  if (step <= warmupSteps)
    return peak * (static_cast<double>(step) / static_cast<double>(warmupSteps));
  if (decay == Decay::Constant)
    return peak;
  double done =
      static_cast<double>(step - 1 - warmupSteps) / static_cast<double>(steps - warmupSteps);
  return std::lerp(peak, floor,
                   decay == Decay::Linear ? done : (1 - std::cos(std::numbers::pi * done)) / 2);
}

} // namespace autopar::run
