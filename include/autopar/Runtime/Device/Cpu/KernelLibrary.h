#ifndef AUTOPAR_RUNTIME_DEVICE_CPU_KERNELLIBRARY_H
#define AUTOPAR_RUNTIME_DEVICE_CPU_KERNELLIBRARY_H

#include "autopar/Runtime/Device/Device.h"

namespace autopar {

/// What a handle in a CPU's Kernels points to.
using Kernel = void (*)(void *const *arguments, int64_t begin, int64_t end);

/// Throws Error if the code is for another processor or cannot be linked.
Kernels loadCpuKernels(const proto::KernelLibrary &library);

/// A launch with its kernel and addresses looked up.
struct BoundKernel {
  BoundKernel(const proto::Launch &launch, const Bindings &bindings);

  Kernel function;
  std::vector<void *> arguments;
};

} // namespace autopar

#endif // AUTOPAR_RUNTIME_DEVICE_CPU_KERNELLIBRARY_H
