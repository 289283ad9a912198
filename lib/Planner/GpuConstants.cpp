#include "autopar/Planner/GpuConstants.h"

namespace autopar {

// bench/calibrate.py prints this definition.
const GpuConstants fittedGpuConstants = {
    .intraLinkShare = 0.772,
    .interLinkShare = 0.936,
    .switchShare = 0.651,
    .scoreFlops = 217,
    .queryKeys = 91.1,
    .throttling = 1.64,
    .tileDepth = 156,
    .memoryShare = 0.808,
    .interference = 0.137,
};

} // namespace autopar
