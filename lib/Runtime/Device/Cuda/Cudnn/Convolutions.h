#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_CONVOLUTIONS_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_CONVOLUTIONS_H

#include "Graph.h"
#include "Runtime/Device/Cuda/Gpu.h"
#include "autopar/Runtime/Device/Device.h"

#include <map>

namespace autopar::cudnn {

/// Runs convolutions through cuDNN, and plans each distinct one once. The context must be current.
class Convolutions {
public:
  /// Throws Error if there is no cuDNN.
  explicit Convolutions(const cuda::Gpu &gpu) : handle(library.start(gpu)) {}

  /// The call must not outlive this object. Throws Error if cuDNN has no engine for it.
  std::function<void()> prepare(const proto::Convolution &op, const Bindings &bindings);

private:
  Library library;
  std::shared_ptr<cudnnContext> handle;
  std::map<std::string, std::unique_ptr<Graph>> graphs;
};

} // namespace autopar::cudnn

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_CONVOLUTIONS_H
