#ifndef AUTOPAR_LIB_TARGET_CPU_SCHEDULE_H
#define AUTOPAR_LIB_TARGET_CPU_SCHEDULE_H

#include "autopar/Analysis/Kernel.h"

namespace autopar {

/// How a CPU runs one stage within a task.
struct StageSchedule {
  /// Outermost first: the parallel loops, then the sequential ones. The vector loop is the last of
  /// its kind.
  std::vector<int> loops;
  int vectorLoop = noLoop;
  int64_t lanes = 1;
};

/// How a CPU runs a kernel. A task is one iteration of `taskLoops` and, if `chunk` is not 0, that
/// many iterations of the only stage's vector loop.
struct KernelSchedule {
  std::vector<int> taskLoops;
  int64_t chunk = 0;
  int64_t chunks = 1;
  int64_t tasks = 1;
  std::vector<StageSchedule> stages;
};

KernelSchedule scheduleKernel(const Kernel &kernel, int64_t vectorBytes);

/// Adds the kernel to `module` as a function with the executable's kernel signature. If it has
/// parameters, they are its first argument.
void emitKernel(ModuleOp module, StringRef symbol, const Kernel &kernel,
                const KernelSchedule &schedule);

} // namespace autopar

#endif // AUTOPAR_LIB_TARGET_CPU_SCHEDULE_H
