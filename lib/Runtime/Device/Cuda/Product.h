#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_PRODUCT_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_PRODUCT_H

#include "Matmul.h"
#include "autopar/Runtime/Device/Device.h"

namespace autopar::cuda {

/// The fewest calls of the library that compute a product.
std::vector<std::function<void()>> prepareProduct(Matmuls &matmuls, const proto::Product &product,
                                                  const Bindings &bindings);

} // namespace autopar::cuda

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_PRODUCT_H
