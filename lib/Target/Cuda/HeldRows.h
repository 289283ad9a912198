#ifndef AUTOPAR_LIB_TARGET_CUDA_HELDROWS_H
#define AUTOPAR_LIB_TARGET_CUDA_HELDROWS_H

#include "Kernels.h"
#include "Team.h"

namespace autopar {

/// The launch that keeps each row of a kernel in a team's registers, if its stages allow that. The
/// sums over the rows still have their own arguments.
std::optional<GpuKernel> planHeldRows(const Kernel &kernel);

void emitHeldRows(Team &team, const GpuKernel &launch, const KernelArguments &arguments);

} // namespace autopar

#endif // AUTOPAR_LIB_TARGET_CUDA_HELDROWS_H
