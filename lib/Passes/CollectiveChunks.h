#ifndef AUTOPAR_LIB_PASSES_COLLECTIVECHUNKS_H
#define AUTOPAR_LIB_PASSES_COLLECTIVECHUNKS_H

#include "autopar/Dialect/Dist.h"

namespace autopar {

/// A collective as several on equal shares of its rows. Each of its tensors is seen as [stretches,
/// chunks, rows, width], and a chunk takes its rows from every stretch.
struct CollectiveChunks {
  /// Nothing unless all ranks have equal shards that divide by `count`.
  static std::optional<CollectiveChunks> plan(const Step &step, int64_t count);

  int64_t sourceStretches = 1, targetStretches = 1;
  /// Each chunk's layouts. They have three dimensions, and only the axes that it runs along.
  Layout source, target;
  /// The elements that a rank has of the larger tensor.
  int64_t elements = 0;
};

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_COLLECTIVECHUNKS_H
