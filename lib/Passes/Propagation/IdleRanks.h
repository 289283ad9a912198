#ifndef AUTOPAR_LIB_PASSES_PROPAGATION_IDLERANKS_H
#define AUTOPAR_LIB_PASSES_PROPAGATION_IDLERANKS_H

#include "autopar/Dialect/Dist.h"

namespace autopar {

/// Warns if the inputs have too few samples or tokens for every rank to get one.
void warnOfIdleRanks(ModuleOp module, dist::Layouts &layouts);
/// Warns of each axis whose shares round to an equal split of every input and weight.
void warnOfUnusedShares(ModuleOp module, dist::Layouts &layouts);

/// The axes that such warnings name.
Axes findIdleAxes(ModuleOp module, dist::Layouts &layouts);

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_PROPAGATION_IDLERANKS_H
