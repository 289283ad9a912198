#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_MATMUL_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_MATMUL_H

#include "Gemm.h"
#include "autopar/Runtime/Device/Device.h"

namespace autopar::cuda {

/// The fewest calls of the library that compute a matmul.
std::vector<std::function<void()>> prepareMatmul(Gemms &gemms, const proto::Matmul &matmul,
                                                 const Bindings &bindings);

} // namespace autopar::cuda

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_MATMUL_H
