#include "Graph.h"

namespace autopar::cudnn {

cudnnDataType_t getCudnnType(proto::DType dtype) {
  return dtype == proto::F64    ? CUDNN_DATA_DOUBLE
         : dtype == proto::F16  ? CUDNN_DATA_HALF
         : dtype == proto::BF16 ? CUDNN_DATA_BFLOAT16
                                : CUDNN_DATA_FLOAT;
}

Sizes getDenseStrides(const Sizes &shape) {
  return {shape[1] * shape[2] * shape[3], shape[2] * shape[3], shape[3], 1};
}

Sizes transpose(Sizes sizes) {
  std::swap(sizes[2], sizes[3]);
  return sizes;
}

Graph::~Graph() {
  while (!descriptors.empty())
    descriptors.pop_back();
}

Descriptor &Graph::make(cudnnBackendDescriptorType_t type) {
  return descriptors.emplace_back(library, type);
}

Descriptor &Graph::makeTensor(int64_t id, cudnnDataType_t type, std::span<const int64_t> shape,
                              std::span<const int64_t> strides, int64_t alignedTo) {
  return make(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, shape.size(), shape.data())
      .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides.size(), strides.data())
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, alignedTo);
}

Tensor Graph::memory(int index, cudnnDataType_t type, const Sizes &shape, const Sizes &strides) {
  return {&memory(index, type, shape, strides, alignment), shape, strides};
}

const Descriptor &Graph::memory(int index, cudnnDataType_t type, std::span<const int64_t> shape,
                                std::span<const int64_t> strides, int64_t alignedTo) {
  memoryIds.push_back(index + 1);
  return makeTensor(index + 1, type, shape, strides, alignedTo).finalize("a tensor");
}

Tensor Graph::reserveFloats(const Sizes &shape) {
  Sizes strides = getDenseStrides(shape);
  reservedIds.push_back(nextId);
  reservedOffsets.push_back(reservedBytes);
  reservedBytes += (shape[0] * strides[0] * 4 + 255) / 256 * 256;
  return {&makeTensor(nextId++, CUDNN_DATA_FLOAT, shape, strides).finalize("a tensor"), shape,
          strides};
}

Tensor Graph::temporary(cudnnDataType_t type, const Sizes &shape, const Sizes &strides) {
  Descriptor &tensor = makeTensor(nextId++, type, shape, strides);
  tensor.set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, true).finalize("a virtual tensor");
  return {&tensor, shape, strides};
}

Tensor Graph::temporary(cudnnDataType_t type, const Sizes &shape) {
  return temporary(type, shape, getDenseStrides(shape));
}

Tensor Graph::constant(float value) {
  Sizes ones = {1, 1, 1, 1};
  constantIds.push_back(nextId);
  constants.push_back(value);
  Descriptor &tensor = makeTensor(nextId++, CUDNN_DATA_FLOAT, ones, ones);
  tensor.set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, true).finalize("a scalar");
  return {&tensor, ones, ones};
}

void Graph::add(Descriptor &operation) {
  operations.push_back(operation.finalize("an operation").getRaw());
}

Tensor Graph::multiply(const Tensor &a, const Tensor &b, const Tensor &result) {
  Descriptor &matmul = make(CUDNN_BACKEND_MATMUL_DESCRIPTOR)
                           .set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                           .finalize("a matmul");
  add(make(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
          .set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, *a.descriptor)
          .set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, *b.descriptor)
          .set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, *result.descriptor)
          .set(CUDNN_ATTR_OPERATION_MATMUL_DESC, matmul));
  return result;
}

Tensor Graph::reduce(cudnnReduceTensorOp_t kind, const Tensor &input, const Tensor &result) {
  Descriptor &reduction =
      make(CUDNN_BACKEND_REDUCTION_DESCRIPTOR)
          .set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, kind)
          .finalize("a reduction");
  add(make(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
          .set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, reduction)
          .set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, *input.descriptor)
          .set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, *result.descriptor));
  return result;
}

Tensor Graph::transposed(const Tensor &input, cudnnDataType_t type) {
  // To cuDNN a reshape is another view of the same memory.
  Tensor result = temporary(type, transpose(input.shape), transpose(input.strides));
  add(make(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
          .set(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, *input.descriptor)
          .set(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, *result.descriptor));
  return result;
}

Tensor Graph::addPointwise(Descriptor &function, const std::vector<Tensor> &inputs,
                           const Tensor &result) {
  constexpr std::array ports = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  function.finalize("a pointwise function");
  Descriptor &operation = make(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
                              .set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function)
                              .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, *result.descriptor);
  for (size_t i = 0; i < inputs.size(); ++i)
    operation.set(ports[i], *inputs[i].descriptor);
  add(operation);
  return result;
}

Tensor Graph::index(const Tensor &like, int64_t axis, cudnnDataType_t type) {
  Tensor result = temporary(type, like.shape);
  return addPointwise(
      make(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
          .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, CUDNN_POINTWISE_GEN_INDEX)
          .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, axis),
      {like}, result);
}

Tensor Graph::apply(cudnnPointwiseMode_t mode, const std::vector<Tensor> &inputs,
                    const Tensor &result) {
  bool compares = mode == CUDNN_POINTWISE_CMP_GE || mode == CUDNN_POINTWISE_CMP_GT;
  cudnnDataType_t precision = compares ? CUDNN_DATA_BOOLEAN : CUDNN_DATA_FLOAT;
  return addPointwise(make(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                          .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
                          .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, precision),
                      inputs, result);
}

Tensor Graph::apply(cudnnPointwiseMode_t mode, const std::vector<Tensor> &inputs) {
  return apply(mode, inputs, temporary(CUDNN_DATA_FLOAT, inputs[0].shape));
}

} // namespace autopar::cudnn
