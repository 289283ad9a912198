#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_TRIAL_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_TRIAL_H

#include "AttentionGraph.h"
#include "Runtime/Device/Cuda/HostCopies.h"

namespace autopar::cudnn {

/// The GPU's memory that each operand spans.
using Buffers = std::array<std::span<std::byte>, OperandCount>;

/// Runs both calls on the same random operands, and says how `fused` fails or differs, or "". The
/// buffers are zero afterwards.
std::string compare(const cuda::Gpu &gpu, cuda::HostCopies &copies, const AttentionShape &shape,
                    const Buffers &buffers, const std::function<void()> &blockwise,
                    const std::function<void()> &fused);

} // namespace autopar::cudnn

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_TRIAL_H
