#ifndef AUTOPAR_LIB_SHARDING_CUT_H
#define AUTOPAR_LIB_SHARDING_CUT_H

#include "autopar/Sharding/Layout.h"

namespace autopar {

/// How the shards of another layout cut a rank's own into parts.
struct Cut {
  /// Whether the own shard is `repeats` stretches, each of which holds one run of every part.
  bool isRegular = true;
  bool isEven = true;
  int64_t repeats = 1;
  /// The axes that number the parts, major first.
  Axes axes;

  /// Whether each part is one run of the own shard.
  bool isContiguous() const { return isRegular && repeats == 1; }
};

Cut getCut(const Layout &own, const Layout &other);

} // namespace autopar

#endif // AUTOPAR_LIB_SHARDING_CUT_H
