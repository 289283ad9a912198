#ifndef AUTOPAR_LIB_PASSES_SPMD_PARTITION_CLASSES_H
#define AUTOPAR_LIB_PASSES_SPMD_PARTITION_CLASSES_H

#include "autopar/Dialect/Dist.h"

#include <set>

namespace autopar {

/// Which ranks, and which of their micro-batches, have the same stage, target and local shapes.
class Classes {
public:
  /// Consecutive micro-batches.
  struct Run {
    int64_t first, count;
  };
  struct Class {
    SmallVector<int64_t> ranks;
    SmallVector<Run> runs;
  };

  /// The module must be resharded. The classes are ordered by their first ranks.
  Classes(ModuleOp module, dist::Layouts &layouts);

  ArrayRef<Class> get() const { return classes; }
  /// The positions on the mesh with time, each micro-batch's ranks in turn.
  SmallVector<int64_t> getPositions(const Class &owner, const Run &run) const;

private:
  int64_t numRanks;
  SmallVector<Class> classes;
};

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_SPMD_PARTITION_CLASSES_H
