#include "autopar/Planner/GpuConstants.h"

namespace autopar {

// bench/calibrate.py prints this definition.
const GpuConstants fittedGpuConstants = {
    .intraLinkShare = 0.8,
    .interLinkShare = 0.9,
    .switchShare = 0.66,
    .scoreFlops = 200,
    .queryKeys = 90,
    .throttling = 1.7,
    .tileDepth = 100,
    .memoryShare = 0.85,
    .interference = 0.15,
};

} // namespace autopar
