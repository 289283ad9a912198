#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_INPUTAREA_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_INPUTAREA_H

#include "Gpu.h"
#include "autopar/Runtime/Device/Device.h"

namespace autopar::cuda {

/// Pinned memory, as much of the GPU's, and a stream that copies from one to the other while the
/// stream of `gpu` computes.
std::unique_ptr<InputArea> createInputArea(const Gpu &gpu, size_t bytes);

} // namespace autopar::cuda

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_INPUTAREA_H
