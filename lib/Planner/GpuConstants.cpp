#include "autopar/Planner/GpuConstants.h"

namespace autopar {

// bench/calibrate.py prints this definition.
const GpuConstants fittedGpuConstants = {
    .intraLinkShare = 0.772,
    .interLinkShare = 0.936,
    .switchShare = 0.651,
    .scoreFlops = 217,
    .queryKeys = 91.1,
    .throttling = 1.94,
    .tileDepth = 126,
    .memoryShare = 0.828,
    .interference = 0.131,
};

} // namespace autopar
