#ifndef AUTOPAR_EXECUTABLE_WORKSPACE_H
#define AUTOPAR_EXECUTABLE_WORKSPACE_H

#include "autopar/executable.pb.h"

namespace autopar {

/// The temporary memory that one thread needs to run the instruction on a CPU. A Repeat or a Call
/// counts for nothing here.
int64_t workspaceBytes(const proto::Instruction &instruction);
/// The most that any instruction of the entry or of its tasks needs.
int64_t workspaceBytes(const proto::Entry &entry);

} // namespace autopar

#endif // AUTOPAR_EXECUTABLE_WORKSPACE_H
