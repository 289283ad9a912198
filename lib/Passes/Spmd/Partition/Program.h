#ifndef AUTOPAR_LIB_PASSES_SPMD_PARTITION_PROGRAM_H
#define AUTOPAR_LIB_PASSES_SPMD_PARTITION_PROGRAM_H

#include "Classes.h"

namespace autopar {

/// Appends the program of one class of ranks: what they hold and do of the module's globals and
/// entries, which are its `members`.
void buildProgram(ModuleOp module, ArrayRef<Operation *> members, dist::Layouts &layouts,
                  const Classes &classes, const Classes::Class &own);

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_SPMD_PARTITION_PROGRAM_H
