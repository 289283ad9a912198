#ifndef AUTOPAR_LIB_TARGET_EXECUTABLE_REPORT_H
#define AUTOPAR_LIB_TARGET_EXECUTABLE_REPORT_H

#include "autopar/Dialect/Exec.h"
#include "autopar/executable.pb.h"

namespace autopar {

/// With `explains`, it also has each collective's layouts.
proto::ProgramReport reportProgram(dist::ProgramOp program, const proto::Program &message,
                                   bool explains);

} // namespace autopar

#endif // AUTOPAR_LIB_TARGET_EXECUTABLE_REPORT_H
