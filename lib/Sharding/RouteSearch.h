#ifndef AUTOPAR_LIB_SHARDING_ROUTESEARCH_H
#define AUTOPAR_LIB_SHARDING_ROUTESEARCH_H

#include "autopar/Sharding/Redistribution.h"

namespace autopar {

/// The cheapest slices and collectives from `source` to the dimensions and partial axes of
/// `target`, on the source's stages, with no shard larger than the larger of the two. The target's
/// partial axes are among the source's. No step splits a dimension over `reserved`.
///
/// If there are none, or if `onlyReduce` says that an exchange follows anyway, gives the cheapest
/// steps that reach the target's partial axes.
std::vector<Step> findRoute(const Layout &source, const Layout &target, const Axes &reserved,
                            bool onlyReduce);

} // namespace autopar

#endif // AUTOPAR_LIB_SHARDING_ROUTESEARCH_H
