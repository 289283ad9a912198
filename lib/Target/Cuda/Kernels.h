#ifndef AUTOPAR_LIB_TARGET_CUDA_KERNELS_H
#define AUTOPAR_LIB_TARGET_CUDA_KERNELS_H

#include "Launches.h"
#include "autopar/executable.pb.h"

namespace autopar {

/// Adds the kernel to the module's gpu.module. `alignments` are those of its tensors and
/// temporaries. If it has parameters, they are its first argument.
void emitGpuKernel(ModuleOp module, StringRef symbol, const GpuKernel &launch,
                   ArrayRef<int64_t> alignments);

/// Likewise a kernel that computes ap.top_k, with a block for each row. Its
/// arguments are the input and the positions.
void emitTopK(ModuleOp module, StringRef symbol, int64_t rowLength, int64_t chosen);

} // namespace autopar

#endif // AUTOPAR_LIB_TARGET_CUDA_KERNELS_H
