#ifndef AUTOPAR_EXECUTABLE_DEADLOCK_H
#define AUTOPAR_EXECUTABLE_DEADLOCK_H

#include "autopar/executable.pb.h"

namespace autopar {

/// Proves that every rank gets through every entry even if each collective, send and receive blocks
/// from its start until all its ranks have reached it. Otherwise throws Error with the cycle of
/// ranks and ops, or with the op that a rank waits in for one that has finished.
///
/// It reads each program once for all its ranks, so its time does not grow with their number. A
/// collective is taken to join all programs on the stages that its layouts name, which is more than
/// it does, and so is safe.
void proveNoDeadlock(const proto::Executable &executable);

} // namespace autopar

#endif // AUTOPAR_EXECUTABLE_DEADLOCK_H
