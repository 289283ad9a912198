#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CPU_CONVOLVER_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CPU_CONVOLVER_H

#include "Runtime/Device/Convolution.h"

#include <functional>

namespace autopar {

/// Runs a convolution of one geometry on the calling thread.
struct Convolver {
  /// The addresses of the input, the weight and the output. A weight that is computed from bf16 is
  /// f32.
  using Parts = std::array<std::byte *, 3>;

  /// `scratch` has `scratchBytes`, and starts at a multiple of 64.
  std::function<void(const Parts &parts, std::byte *scratch)> run;
  size_t scratchBytes = 0;
};

/// Uses oneDNN's own convolutions. It has no `run` where those do not apply.
Convolver makeLibraryConvolver(const Convolution &op);
/// Uses Winograd's F(2 x 2, 3 x 3). It has no `run` where that does not apply or would not pay.
Convolver makeWinogradConvolver(const Convolution &op);
/// Uses a matmul for each row of windows and each element of a window.
Convolver makeMatmulConvolver(const Convolution &op);

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CPU_CONVOLVER_H
