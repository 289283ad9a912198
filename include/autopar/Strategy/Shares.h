#ifndef AUTOPAR_STRATEGY_SHARES_H
#define AUTOPAR_STRATEGY_SHARES_H

#include "autopar/Sharding/Mesh.h"
#include "autopar/strategy.pb.h"

namespace autopar {

/// The strategy's `mesh` with its `shares`. Throws Error if they do not suit each other.
Mesh getMesh(const proto::Strategy &strategy);

/// Each position's share of an axis, such that the mean is 1.
std::vector<double> getRelativeShares(const Axis &axis);

} // namespace autopar

#endif // AUTOPAR_STRATEGY_SHARES_H
