#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_FUSEDATTENTION_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_FUSEDATTENTION_H

#include "Runtime/Device/Cuda/HostCopies.h"
#include "autopar/Runtime/Device/Device.h"

namespace autopar::cudnn {

/// Puts cuDNN's fused attention in the place of the blockwise one. Each distinct shape is planned
/// once, and used only if the two then agree on random operands. The context must be current.
class FusedAttentions {
public:
  using Call = std::function<void()>;

  FusedAttentions(const cuda::Gpu &gpu, cuda::HostCopies &copies);
  ~FusedAttentions();

  /// Returns the call to use, which must not outlive this object. It may run `blockwise`, and
  /// leaves the operands zero. Throws Error only if the GPU fails.
  Call choose(const proto::Attention &attention, const Bindings &bindings, Call blockwise);

private:
  struct State;
  std::unique_ptr<State> state;
};

} // namespace autopar::cudnn

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_FUSEDATTENTION_H
