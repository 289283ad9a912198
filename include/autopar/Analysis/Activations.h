#ifndef AUTOPAR_ANALYSIS_ACTIVATIONS_H
#define AUTOPAR_ANALYSIS_ACTIVATIONS_H

#include "autopar/Dialect/Ops.h"

namespace autopar {

/// The ops of an entry that depend on both a weight and an input. All others are cheap to repeat
/// or belong to no sample.
DenseSet<Operation *> findActivationOps(ap::EntryOp entry, const SymbolTable &symbols);

} // namespace autopar

#endif // AUTOPAR_ANALYSIS_ACTIVATIONS_H
