#ifndef AUTOPAR_LIB_PASSES_TRAINING_OPTIMIZER_GROUPS_H
#define AUTOPAR_LIB_PASSES_TRAINING_OPTIMIZER_GROUPS_H

#include "autopar/Dialect/Ops.h"
#include "autopar/strategy.pb.h"

// Which of a strategy's settings apply to a parameter.

namespace autopar {

/// The first group that names the parameter, or else `options` itself.
const proto::Optimizer &findGroup(const proto::Optimizer &options, ap::GlobalOp parameter);
/// Its group's weight decay, or 0 if `no_decay` names it.
double getWeightDecay(const proto::Optimizer &options, ap::GlobalOp parameter);

/// Fails if a pattern has no effect, or if a group's formula does not suit one of its parameters.
LogicalResult verifyGroups(ModuleOp module, const proto::Optimizer &options);

/// The elements of optimizer state for each element of the parameters that train.
double countMoments(ModuleOp module, const proto::Optimizer &options);

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_TRAINING_OPTIMIZER_GROUPS_H
