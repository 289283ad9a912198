#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_MODULES_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_MODULES_H

#include "Gpu.h"
#include "autopar/Runtime/Device/Device.h"

namespace autopar::cuda {

/// Has the driver compile the PTX. The handles are CUfunctions. Throws Error, with the compiler's
/// log, or if the GPU is too old for the code.
Kernels loadModules(const Context &context, const proto::KernelLibrary &library);

/// The call that puts a launch on the GPU's stream.
std::function<void()> prepareLaunch(const Gpu &gpu, const proto::Launch &launch,
                                    const Bindings &bindings);

} // namespace autopar::cuda

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_MODULES_H
