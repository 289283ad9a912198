#ifndef AUTOPAR_COMPILER_VERIFY_H
#define AUTOPAR_COMPILER_VERIFY_H

#include "autopar/Compiler/Compiler.h"
#include "autopar/IO/HostTensor.h"

#include <functional>

namespace autopar {

struct VerifyOptions {
  /// Each comes as tensors, or from a file, or else is drawn at random.
  std::optional<std::span<const NamedTensor>> weights, batch;
  std::string weightsPath, batchPath;
  /// Changes the parallel executable before it runs. It is how tests plant faults.
  std::function<void(proto::Executable &)> tamper;
};

struct Verdict {
  bool agrees = true;
  /// The values of the parallel program's step, and those that the serial one computes too.
  int64_t numValues = 0, numCompared = 0;
  /// The first value that differs. `op` is "output" or "state" if only one of those does.
  std::string op, phase, module, source;
  /// The verdict as a message for the user.
  std::string message;

  std::string toJson() const;
};

/// Runs one update of the serial and of the parallel program in f64 on threads, without AMP, and
/// compares them op by op. Throws Error if either cannot run.
Verdict verify(const Source &program, const std::optional<proto::Strategy> &strategy,
               const VerifyOptions &options = {});

} // namespace autopar

#endif // AUTOPAR_COMPILER_VERIFY_H
