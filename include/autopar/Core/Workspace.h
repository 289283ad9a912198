#ifndef AUTOPAR_CORE_WORKSPACE_H
#define AUTOPAR_CORE_WORKSPACE_H

#include "autopar/executable.pb.h"

namespace autopar {

/// The temporary memory that one thread needs to run the instruction on a CPU.
int64_t workspaceBytes(const proto::Instruction &instruction);

} // namespace autopar

#endif // AUTOPAR_CORE_WORKSPACE_H
