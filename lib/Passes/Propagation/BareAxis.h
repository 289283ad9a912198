#ifndef AUTOPAR_LIB_PASSES_PROPAGATION_BAREAXIS_H
#define AUTOPAR_LIB_PASSES_PROPAGATION_BAREAXIS_H

#include "autopar/Passes/Passes.h"

namespace autopar {

/// If nothing uses the mesh's tensor-parallel axis, annotates the weights that findTensorSplit
/// chooses, and adds their patterns to the module's strategy.
LogicalResult splitOverBareAxis(ModuleOp module);

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_PROPAGATION_BAREAXIS_H
