#ifndef AUTOPAR_LIB_TARGET_CUDA_RESOURCES_H
#define AUTOPAR_LIB_TARGET_CUDA_RESOURCES_H

#include "CustomKernel.h"
#include "Target/Backend.h"

namespace autopar {

/// What the instructions of an op are made with.
struct GpuResources {
  function_ref<proto::LibraryCall::Operand(Value)> getOperand;
  function_ref<proto::Buffer(int64_t bytes)> takeWorkspace;
  function_ref<proto::Launch(const CustomKernel &, ArrayRef<proto::Buffer>)> launch;
  bool allowsTf32;
};

/// `ap.experts` or its gradient as kernels and grouped matmuls. Throws Error past a limit.
std::vector<proto::Instruction> expandExperts(LibraryOp op, const GpuResources &resources);

/// `exec.add_rows` as a sort of the indices and a segmented sum.
std::vector<proto::Instruction> expandAddRows(exec::AddRowsOp op, const GpuResources &resources);

} // namespace autopar

#endif // AUTOPAR_LIB_TARGET_CUDA_RESOURCES_H
