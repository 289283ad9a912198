#ifndef AUTOPAR_LIB_PIPELINE_WEIGHTSPLACEMENT_H
#define AUTOPAR_LIB_PIPELINE_WEIGHTSPLACEMENT_H

#include "autopar/Pipeline/Schedule.h"

namespace autopar {

/// Adds the Weights tasks to a valid schedule that has none, where its stages would be idle. No
/// stage then has more than `limit` in flight, provided that none had before.
Schedule placeWeightsTasks(const Schedule &order, int microBatches,
                           std::span<const ChunkCost> costs, int limit);

} // namespace autopar

#endif // AUTOPAR_LIB_PIPELINE_WEIGHTSPLACEMENT_H
