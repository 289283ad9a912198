#ifndef AUTOPAR_LIB_TARGET_EXECUTABLE_REPORT_H
#define AUTOPAR_LIB_TARGET_EXECUTABLE_REPORT_H

#include "Passes/Exec/Memory/Arena.h"
#include "autopar/Dialect/Dist.h"
#include "autopar/executable.pb.h"
#include "llvm/Support/JSON.h"

namespace autopar {

/// One element of the report's "programs". `step` is the entry that a step runs.
llvm::json::Object reportProgram(dist::ProgramOp program, ap::EntryOp step,
                                 const proto::Program &message, int64_t activationBytes,
                                 bool explains);

/// The scratch memory over a step by its use, at no more than a few hundred times.
llvm::json::Object reportUsage(ArrayRef<Usage> usage);

} // namespace autopar

#endif // AUTOPAR_LIB_TARGET_EXECUTABLE_REPORT_H
