#ifndef AUTOPAR_LIB_EXECUTABLE_UNROLL_H
#define AUTOPAR_LIB_EXECUTABLE_UNROLL_H

#include "autopar/executable.pb.h"

namespace autopar {

/// Loading refuses an executable that would unroll to more bytes.
constexpr double maxUnrolledBytes = 0x1p31;

/// The memory that the instructions of all Repeats and Calls would take once unrolled. It is a
/// float because the executable may be malformed, and the product then of any size.
double getUnrolledBytes(const proto::Executable &executable);

/// Replaces each Repeat by a copy of its body for each iteration, and each Call by one iteration of
/// its task, with the buffers' steps and frames applied, the waits renumbered and the collectives'
/// micro-batch set. No task is left. Throws Error.
void unroll(proto::Program &program, int numMicroBatches);

} // namespace autopar

#endif // AUTOPAR_LIB_EXECUTABLE_UNROLL_H
