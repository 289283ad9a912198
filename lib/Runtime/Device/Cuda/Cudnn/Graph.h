#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_GRAPH_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_GRAPH_H

#include "Library.h"
#include "autopar/executable.pb.h"

#include <array>
#include <deque>
#include <span>
#include <vector>

namespace autopar::cudnn {

using Sizes = std::array<int64_t, 4>;

cudnnDataType_t getCudnnType(proto::DType dtype);
Sizes getDenseStrides(const Sizes &shape);
/// Exchanges the last two.
Sizes transpose(Sizes sizes);

struct Tensor {
  const Descriptor *descriptor = nullptr;
  Sizes shape{}, strides{};
};

/// A graph of operations on tensors of four dimensions, and the plan that runs it. Operations
/// compute in f32 and return their result.
class Graph {
public:
  explicit Graph(const Library &library) : library(library) {}
  ~Graph();

  const Library &getLibrary() const { return library; }

  /// What cuDNN is promised of every address and stride, in bytes.
  static constexpr int64_t alignment = 16;

  /// A tensor in the GPU's memory, whose address is that with this index when the graph runs.
  Tensor memory(int index, cudnnDataType_t type, const Sizes &shape, const Sizes &strides);
  /// The same, of any rank, for an operation that the caller makes and adds.
  const Descriptor &memory(int index, cudnnDataType_t type, std::span<const int64_t> shape,
                           std::span<const int64_t> strides, int64_t alignedTo);
  Descriptor &make(cudnnBackendDescriptorType_t type);
  void add(Descriptor &operation);
  /// A dense tensor at the start of the workspace. The engine gets what these leave.
  Tensor reserveFloats(const Sizes &shape);
  int64_t getReservedBytes() const { return reservedBytes; }
  /// A tensor that never reaches memory.
  Tensor temporary(cudnnDataType_t type, const Sizes &shape, const Sizes &strides);
  Tensor temporary(cudnnDataType_t type, const Sizes &shape);
  Tensor constant(float value);

  Tensor multiply(const Tensor &a, const Tensor &b, const Tensor &result);
  Tensor reduce(cudnnReduceTensorOp_t kind, const Tensor &input, const Tensor &result);
  Tensor transposed(const Tensor &input, cudnnDataType_t type);
  Tensor index(const Tensor &like, int64_t axis, cudnnDataType_t type);
  Tensor apply(cudnnPointwiseMode_t mode, const std::vector<Tensor> &inputs, const Tensor &result);
  /// The result is an f32 temporary with the first input's shape.
  Tensor apply(cudnnPointwiseMode_t mode, const std::vector<Tensor> &inputs);

  using Notes = std::vector<cudnnBackendNumericalNote_t>;
  /// The heuristics that are asked, in order, and the notes that rule out an engine.
  std::vector<cudnnBackendHeurMode_t> heuristics{CUDNN_HEUR_MODE_A};
  Notes refusedNotes;

  struct Engine {
    const Descriptor *configuration;
    Notes notes;
  };
  /// What the heuristics suggest, best first, for the GPU of a handle, or without a handle for a
  /// descriptor of a GPU's properties. Throws an Error if they suggest nothing that may be used.
  std::vector<Engine> findEngines(cudnnHandle_t handle, const Descriptor *device = nullptr);
  /// Takes the first of them that can be built and fits the workspace. Throws an Error if there is
  /// none.
  void plan(cudnnHandle_t handle, int64_t workspaceBytes);
  /// The workspace starts at a multiple of 256.
  void enqueue(cudnnHandle_t handle, std::span<void *const> addresses, void *workspace) const;

private:
  Descriptor &makeTensor(int64_t id, cudnnDataType_t type, std::span<const int64_t> shape,
                         std::span<const int64_t> strides, int64_t alignedTo = alignment);
  Tensor addPointwise(Descriptor &function, const std::vector<Tensor> &inputs,
                      const Tensor &result);
  std::vector<const Descriptor *> suggest(const Descriptor &graph, cudnnBackendHeurMode_t mode,
                                          const Descriptor *device);
  Notes getNotes(const Descriptor &configuration) const;

  const Library &library;
  /// Each refers only to earlier ones.
  std::deque<Descriptor> descriptors;
  std::vector<cudnnBackendDescriptor_t> operations;
  /// A tensor in memory has its index, plus 1, as its id. The others count from `nextId`.
  std::vector<int64_t> memoryIds, constantIds, reservedIds, reservedOffsets;
  std::vector<float> constants;
  int64_t nextId = 100, reservedBytes = 0;
  const Descriptor *chosen = nullptr;
};

} // namespace autopar::cudnn

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_GRAPH_H
