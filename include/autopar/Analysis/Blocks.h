#ifndef AUTOPAR_ANALYSIS_BLOCKS_H
#define AUTOPAR_ANALYSIS_BLOCKS_H

#include "autopar/Dialect/Ops.h"

namespace autopar {

/// The paths of the model's repeated blocks, such as a transformer's layers. They are found by what
/// the modules compute, whatever their names and however deep they lie. No block holds another.
DenseSet<StringRef> findBlocks(ModuleOp module);

} // namespace autopar

#endif // AUTOPAR_ANALYSIS_BLOCKS_H
