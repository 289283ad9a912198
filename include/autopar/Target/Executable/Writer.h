#ifndef AUTOPAR_TARGET_EXECUTABLE_WRITER_H
#define AUTOPAR_TARGET_EXECUTABLE_WRITER_H

#include "autopar/Dialect/Dist.h"
#include "autopar/executable.pb.h"
#include "autopar/strategy.pb.h"

namespace autopar {

proto::DType getDType(Type element);

struct WriterOptions {
  /// The warnings to put in the report.
  std::vector<std::string> warnings;
  /// Without kernels, the executable is good only for its report.
  bool compilesKernels = true;
  /// Adds each collective's layouts to the report.
  bool explains = false;
};

/// Serialises an allocated module, with its compiled kernels and its report. Throws Error.
proto::Executable writeExecutable(ModuleOp module, const WriterOptions &options = {});

} // namespace autopar

#endif // AUTOPAR_TARGET_EXECUTABLE_WRITER_H
