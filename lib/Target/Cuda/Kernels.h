#ifndef AUTOPAR_LIB_TARGET_CUDA_KERNELS_H
#define AUTOPAR_LIB_TARGET_CUDA_KERNELS_H

#include "Launches.h"
#include "Target/Emit/Iteration.h"
#include "autopar/executable.pb.h"

namespace autopar {

/// The addresses that a kernel's code works on.
struct KernelArguments {
  /// Null if the kernel has no parameters.
  Value parameters;
  /// Its tensors, and then its temporaries.
  function_ref<Value(int64_t)> getTensor;
  ArrayRef<ArgumentFacts> facts;
};

/// Launches that have the same code, and differ in their addresses.
struct EqualLaunches {
  GpuKernel launch;
  /// Those of the tensors and temporaries. The kernel's parameters, if it has any, precede these.
  std::vector<ArgumentFacts> facts;
  int64_t count = 1;

  int64_t countArguments() const {
    return std::ssize(facts) + (launch.kernel.parameters.empty() ? 0 : 1);
  }
};

/// Adds a kernel to the module's gpu.module that has a parameter for each of the launch's
/// arguments.
void emitGpuKernel(ModuleOp module, StringRef symbol, const EqualLaunches &only);

/// Adds a kernel whose blocks are those of all the launches, one after another. Its one parameter
/// is an array of all their arguments. The launches' blocks must have `blockSize` threads.
void emitGpuBatch(ModuleOp module, StringRef symbol, ArrayRef<EqualLaunches> all);

/// Adds a kernel that computes ap.top_k, with a block for each row. Its arguments are the input and
/// the positions.
void emitTopK(ModuleOp module, StringRef symbol, int64_t rowLength, int64_t chosen);

} // namespace autopar

#endif // AUTOPAR_LIB_TARGET_CUDA_KERNELS_H
