#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_TRIAL_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_TRIAL_H

#include "Runtime/Device/Cuda/GpuContext.h"
#include "autopar/Executable/FusedAttentionCall.h"
#include "autopar/Support/FunctionRef.h"

namespace autopar::cudnn {

/// Where each operand of a call lies in the GPU's memory.
using Addresses = std::array<void *, FusedAttentionCall::NumOperands>;

/// Has `run` compute the call on random operands, and compares a sample of the results' rows with
/// the host's. Throws an Error if they differ. It overwrites the operands that lie in the scratch
/// memory or the workspace, and leaves them zero. The others get memory of their own.
void runTrial(cuda::GpuContext &context, const FusedAttentionCall &op, Addresses addresses,
              FunctionRef<void(const Addresses &)> run);

} // namespace autopar::cudnn

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_TRIAL_H
