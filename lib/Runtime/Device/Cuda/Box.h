#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_BOX_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_BOX_H

#include <cstdint>

namespace autopar::cuda {

/// What one call of the driver copies: `depth` slices of `height` rows of `width` bytes.
struct Box {
  /// In bytes. The slices' distance is a multiple of the rows'. One that is not needed is 0.
  struct Side {
    int64_t offset = 0, pitch = 0, slicePitch = 0;
  };

  Side source, target;
  int64_t width = 0, height = 1, depth = 1;
};

} // namespace autopar::cuda

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_BOX_H
