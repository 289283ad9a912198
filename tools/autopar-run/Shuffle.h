#ifndef AUTOPAR_TOOLS_RUN_SHUFFLE_H
#define AUTOPAR_TOOLS_RUN_SHUFFLE_H

#include <cstdint>

namespace autopar::run {

/// The sample at `place` of an epoch over `count` samples. For each seed and epoch this is a
/// permutation of [0, count), the same on every machine. Checkpoints rely on its never changing.
int64_t getShuffled(int64_t place, int64_t count, uint64_t seed, int64_t epoch);

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_SHUFFLE_H
