#ifndef AUTOPAR_LIB_PLANNER_SHARECHOICES_H
#define AUTOPAR_LIB_PLANNER_SHARECHOICES_H

#include "autopar/Planner/Cost.h"

namespace autopar {

/// The strategy with each choice of shares that is worth trying, the equal ones first. Axes whose
/// shares it sets keep those. `speeds` has the relative speed of each kind of rank.
std::vector<proto::Strategy> proposeShares(const proto::Strategy &strategy, const CostModel &cost,
                                           std::span<const double> speeds, int64_t rows);

} // namespace autopar

#endif // AUTOPAR_LIB_PLANNER_SHARECHOICES_H
