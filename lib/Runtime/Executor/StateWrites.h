#ifndef AUTOPAR_LIB_RUNTIME_EXECUTOR_STATEWRITES_H
#define AUTOPAR_LIB_RUNTIME_EXECUTOR_STATEWRITES_H

#include "autopar/Executable/LoadedExecutable.h"

namespace autopar {

/// How far a CPU entry can run and still be dropped.
struct StateWrites {
  /// The first instruction whose writes to the state cannot be undone, or the number of all.
  int commit = 0;
  /// The state that the instructions before it write: counters, running statistics and the like,
  /// which a forward pass updates and which are cheap to copy.
  std::vector<const proto::Buffer *> early;
};

StateWrites findStateWrites(const LoadedExecutable &executable, const proto::Program &program,
                            const proto::Entry &entry);

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_EXECUTOR_STATEWRITES_H
