#ifndef AUTOPAR_LIB_RUNTIME_TRAINER_REPLICAS_H
#define AUTOPAR_LIB_RUNTIME_TRAINER_REPLICAS_H

#include "autopar/Runtime/Trainer/LocalRanks.h"

// Compares what the ranks hold. All processes make these calls, and `purpose` names them in errors.

namespace autopar {

using Numbers = std::vector<uint64_t>;

/// Runs `job` on every rank's thread, and gives all processes the results, by rank. A failure is an
/// Error in all of them, which leaves the trainer healthy.
std::vector<Numbers> collect(LocalRanks &ranks, std::string_view purpose,
                             FunctionRef<Numbers(const Executor &)> job);

/// By rank and then by state tensor, the hash of the shard; 0 where `isWanted` does not hold.
std::vector<Numbers> hashState(LocalRanks &ranks, std::string_view purpose,
                               FunctionRef<bool(const TensorSpec &)> isWanted);

/// Throws Error if two processes have different values for one shard of a weight. Nothing would
/// ever bring them together, and training would go on as if they were one.
void requireSameWeights(LocalRanks &ranks);

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_TRAINER_REPLICAS_H
