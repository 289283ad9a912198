#include "ConvolutionGraph.h"
#include "Runtime/Device/Convolution.h"
#include "Runtime/Device/Cuda/GpuContext.h"

namespace autopar::cudnn {
namespace {

using Numbers = std::vector<int64_t>;

/// How the operation for each result calls its attributes.
struct Names {
  cudnnBackendDescriptorType_t operation;
  std::array<Descriptor::Name, 3> parts;
  Descriptor::Name convolution, alpha, beta;
};
constexpr std::array<Names, 3> namesByResult{{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
}};

/// cuDNN lists the channels second, wherever they lie.
Numbers getChannelsLastStrides(const Numbers &shape) {
  Numbers strides(shape.size(), 1);
  int64_t stride = shape[1];
  for (size_t dim = shape.size(); dim-- > 2; stride *= shape[dim])
    strides[dim] = stride;
  strides[0] = stride;
  return strides;
}

/// Members of a bucket lie side by side, so they may be less aligned than other buffers.
int64_t getAlignment(const proto::Buffer &buffer) {
  int64_t bits = buffer.offset() | Graph::alignment;
  return bits & -bits;
}

} // namespace

void addConvolution(Graph &graph, const proto::LibraryCall &call) {
  Convolution op(call);
  graph.heuristics = {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK};
  graph.refusedNotes = {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC};
  if (op.dtype == proto::F32)
    graph.refusedNotes.push_back(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS);
  if (op.dtype == proto::F32 && !call.tf32())
    graph.refusedNotes.push_back(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);

  // cuDNN tells the groups from the channels, and needs at least two spatial dimensions.
  int64_t filters = op.groups * op.filters;
  std::array<Numbers, 3> shapes{
      {{op.batch, op.groups * op.channels}, {filters, op.channels}, {op.batch, filters}}};
  Numbers strides, padding, dilations;
  auto add = [&](std::array<int64_t, 3> sizes, int64_t stride, int64_t pad, int64_t dilation) {
    for (int part = 0; part < 3; ++part)
      shapes[part].push_back(sizes[part]);
    strides.push_back(stride);
    padding.push_back(pad);
    dilations.push_back(dilation);
  };
  if (std::ssize(op.dimensions) == 1)
    add({1, 1, 1}, 1, 0, 1);
  for (const Convolution::Dimension &dim : op.dimensions)
    add({dim.input, dim.window, dim.output}, dim.stride, dim.padding, dim.dilation);

  bool isDouble = op.dtype == proto::F64;
  size_t rank = strides.size();
  Descriptor &convolution =
      graph.make(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
               isDouble ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
               CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, std::ssize(strides))
          .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, rank, padding.data())
          .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, rank, padding.data())
          .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, rank, dilations.data())
          .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, rank, strides.data())
          .finalize("a convolution");

  std::array<const Descriptor *, 3> tensors{};
  for (int part = 0; part < 3; ++part)
    tensors[part] =
        &graph.memory(part, getCudnnType(op.dtype), shapes[part],
                      getChannelsLastStrides(shapes[part]), getAlignment(*op.buffers[part]));
  const Names &names = namesByResult[op.result];
  Descriptor &operation = graph.make(names.operation).set(names.convolution, convolution);
  for (int part = 0; part < 3; ++part)
    operation.set(names.parts[part], *tensors[part]);
  if (isDouble)
    operation.set(names.alpha, CUDNN_TYPE_DOUBLE, 1.0).set(names.beta, CUDNN_TYPE_DOUBLE, 0.0);
  else
    operation.set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F).set(names.beta, CUDNN_TYPE_FLOAT, 0.0F);
  graph.add(operation);
}

namespace {

/// Each distinct convolution is planned once.
struct ConvolutionGraphs {
  /// Throws Error if there is no cuDNN.
  explicit ConvolutionGraphs(const cuda::Gpu &gpu) : handle(library.start(gpu)) {}

  Library library;
  std::shared_ptr<cudnnContext> handle;
  std::map<Numbers, std::unique_ptr<Graph>> graphs;
};

std::function<void()> prepareConvolution(const proto::LibraryCall &call, const Bindings &bindings,
                                         cuda::GpuContext &context) {
  Convolution op(call);
  auto &cache = context.get<ConvolutionGraphs>();
  Numbers key{op.dtype,    op.result,  op.batch,    op.groups,
              op.channels, op.filters, call.tf32(), call.workspace().bytes()};
  for (const Convolution::Dimension &dim : op.dimensions)
    key.insert(key.end(), {dim.input, dim.window, dim.stride, dim.padding, dim.dilation});
  std::array<void *, 3> addresses{};
  for (int part = 0; part < 3; ++part) {
    key.push_back(getAlignment(*op.buffers[part]));
    addresses[part] = bindings.getAddress(*op.buffers[part]);
  }
  if (!cache.graphs.contains(key)) {
    auto graph = std::make_unique<Graph>(cache.library);
    addConvolution(*graph, call);
    graph->plan(cache.handle.get(), call.workspace().bytes());
    cache.graphs[key] = std::move(graph);
  }
  return [&cache, &graph = *cache.graphs[key], addresses,
          workspace = bindings.getAddress(call.workspace())] {
    graph.enqueue(cache.handle.get(), addresses, workspace);
  };
}

const Routine<cuda::GpuContext> convolveRoutine("convolve", prepareConvolution);

} // namespace
} // namespace autopar::cudnn
