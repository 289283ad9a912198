#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_ATTENTIONGRAPH_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_ATTENTIONGRAPH_H

#include "Graph.h"

namespace autopar::cudnn {

/// An attention's tensors in memory. The forward form ends with LogSumExp.
enum Operand {
  Query,
  Key,
  Value,
  Output,
  LogSumExp,
  OutputGradient,
  QueryGradient,
  KeyGradient,
  ValueGradient,
  OperandCount
};

/// All that cuDNN's graph depends on.
struct AttentionShape {
  cudnnDataType_t type = CUDNN_DATA_HALF;
  bool isCausal = false, isGradient = false;
  float scale = 1;
  int64_t batch = 1, heads = 1, queries = 1, keys = 1, keyWidth = 1, valueWidth = 1;
  std::array<Sizes, OperandCount> strides = {};

  int getOperandCount() const { return isGradient ? OperandCount : LogSumExp + 1; }
  Sizes getShape(int operand) const;
  cudnnDataType_t getType(int operand) const {
    return operand == LogSumExp ? CUDNN_DATA_FLOAT : type;
  }
  /// Whether cuDNN has kernels for it. It would accept some other shapes and be wrong.
  bool isSupported() const;
  bool operator==(const AttentionShape &) const = default;
};

/// cuDNN's fused attention, or its gradient, for one shape.
class AttentionGraph {
public:
  /// Throws an Error that says why if cuDNN cannot run it within that workspace.
  AttentionGraph(const Library &library, cudnnHandle_t handle, const AttentionShape &shape,
                 int64_t workspaceBytes);

  /// The addresses are multiples of Graph::alignment, and the workspace's is one of 256.
  void enqueue(cudnnHandle_t handle, const std::array<void *, OperandCount> &addresses,
               void *workspace) const;

private:
  Graph graph;
  /// The gradient keeps two tensors at the workspace's start. cuDNN has the rest.
  int64_t accumulatorOffset = 0, restOffset = 0;
};

} // namespace autopar::cudnn

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_ATTENTIONGRAPH_H
