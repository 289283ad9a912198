#include "Descriptor.h"
#include "autopar/Support/Half.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace autopar::doubles::cudnn {
namespace {

using Index = std::array<int64_t, 4>;

/// A tensor's memory as floats. Its dimensions of size 1 broadcast.
struct Tensor {
  explicit Tensor(const Descriptor &descriptor)
      : id(descriptor.get<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID)),
        type(descriptor.get<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE)),
        isVirtual(descriptor.isOn(CUDNN_ATTR_TENSOR_IS_VIRTUAL)),
        shape(descriptor.getAll<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS)),
        strides(descriptor.getAll<int64_t>(CUDNN_ATTR_TENSOR_STRIDES)) {
    if (shape.size() != 4 || strides.size() != 4)
      throw Violation("the double takes only tensors of four dimensions");
    values.resize(locate({shape[0] - 1, shape[1] - 1, shape[2] - 1, shape[3] - 1}) + 1);
  }

  int64_t locate(const Index &index) const {
    int64_t offset = 0;
    for (int dim = 0; dim < 4; ++dim) {
      if (shape[dim] > 1 && index[dim] >= shape[dim])
        throw Violation("the shapes of an operation's tensors disagree");
      offset += shape[dim] > 1 ? index[dim] * strides[dim] : 0;
    }
    return offset;
  }
  float &operator[](const Index &index) { return values[locate(index)]; }

  /// Which of this tensor's heads serves a head of a tensor that has a multiple of them.
  int64_t findGroup(const Tensor &other, int64_t head) const {
    if (other.shape[1] % shape[1] != 0)
      throw Violation("the heads of an operation's tensors disagree");
    return head / (other.shape[1] / shape[1]);
  }

  template <typename Visit>
  void forEach(const Visit &visit) const {
    for (int64_t i = 0; i < shape[0] * shape[1]; ++i)
      for (int64_t row = 0; row < shape[2]; ++row)
        for (int64_t column = 0; column < shape[3]; ++column)
          visit(Index{i / shape[1], i % shape[1], row, column});
  }

  template <typename Visit>
  void withElement(const Visit &visit) const {
    if (type == CUDNN_DATA_HALF)
      visit(Float16());
    else if (type == CUDNN_DATA_BFLOAT16)
      visit(BFloat16());
    else
      visit(float());
  }

  int64_t id;
  cudnnDataType_t type;
  bool isVirtual;
  std::vector<int64_t> shape, strides;
  std::vector<float> values;
};

float apply(cudnnPointwiseMode_t mode, float x, float b, float t) {
  switch (mode) {
  case CUDNN_POINTWISE_IDENTITY:
    return x;
  case CUDNN_POINTWISE_ADD:
    return x + b;
  case CUDNN_POINTWISE_SUB:
    return x - b;
  case CUDNN_POINTWISE_MUL:
    return x * b;
  case CUDNN_POINTWISE_DIV:
    return x / b;
  case CUDNN_POINTWISE_EXP:
    return std::exp(x);
  case CUDNN_POINTWISE_LOG:
    return std::log(x);
  case CUDNN_POINTWISE_CMP_GE:
    return x >= b ? 1 : 0;
  case CUDNN_POINTWISE_CMP_GT:
    return x > b ? 1 : 0;
  case CUDNN_POINTWISE_BINARY_SELECT:
    return t != 0 ? x : b;
  default:
    throw Violation("the double lacks this pointwise mode");
  }
}

class Interpreter {
public:
  explicit Interpreter(const Arguments &arguments) : arguments(arguments) {}

  void run(const Descriptor &operation) {
    if (convolve(operation, arguments))
      return;
    if (operation.type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
      return write(multiply(operation));
    if (operation.type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
      return write(reduce(operation));
    if (operation.type == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
      return write(map(operation));
    Tensor view(operation[CUDNN_ATTR_OPERATION_RESHAPE_YDESC]);
    view.values = read(operation[CUDNN_ATTR_OPERATION_RESHAPE_XDESC]).values;
    write(std::move(view));
  }

private:
  template <typename Element>
  Element *find(const Tensor &tensor) const {
    return reinterpret_cast<Element *>(
        translate(arguments.addresses.at(tensor.id), tensor.values.size() * sizeof(Element)));
  }

  Tensor read(const Descriptor &descriptor) const {
    Tensor tensor(descriptor);
    if (tensor.isVirtual && !virtuals.contains(tensor.id))
      throw Violation("a virtual tensor is read before it is written");
    if (tensor.isVirtual)
      tensor.values = virtuals.at(tensor.id);
    else if (arguments.scalars.contains(tensor.id))
      tensor.values = {arguments.scalars.at(tensor.id)};
    else
      tensor.withElement([&]<typename Element>(Element) {
        const Element *memory = find<Element>(tensor);
        for (float &value : tensor.values)
          value = static_cast<float>(*memory++);
      });
    return tensor;
  }

  void write(Tensor tensor) {
    tensor.withElement([&]<typename Element>(Element) {
      if (tensor.isVirtual) {
        for (float &value : tensor.values)
          value = static_cast<float>(Element(value));
        virtuals[tensor.id] = tensor.values;
        return;
      }
      auto *memory = find<Element>(tensor);
      tensor.forEach([&](const Index &at) { memory[tensor.locate(at)] = Element(tensor[at]); });
    });
  }

  Tensor multiply(const Descriptor &operation) const {
    Tensor a = read(operation[CUDNN_ATTR_OPERATION_MATMUL_ADESC]);
    Tensor b = read(operation[CUDNN_ATTR_OPERATION_MATMUL_BDESC]);
    Tensor c(operation[CUDNN_ATTR_OPERATION_MATMUL_CDESC]);
    if (a.shape[3] != b.shape[2] || a.shape[2] != c.shape[2] || b.shape[3] != c.shape[3])
      throw Violation("the shapes of a product disagree");
    c.forEach([&](const Index &at) {
      const float *row = &a[{at[0], at[1], at[2], 0}];
      const float *column = &b[{at[0], b.findGroup(c, at[1]), 0, at[3]}];
      float &sum = c[at];
      for (int64_t k = 0; k < a.shape[3]; ++k)
        sum += row[k * a.strides[3]] * column[k * b.strides[2]];
    });
    return c;
  }

  Tensor reduce(const Descriptor &operation) const {
    Tensor x = read(operation[CUDNN_ATTR_OPERATION_REDUCTION_XDESC]);
    Tensor y(operation[CUDNN_ATTR_OPERATION_REDUCTION_YDESC]);
    bool isSum = operation[CUDNN_ATTR_OPERATION_REDUCTION_DESC].get<cudnnReduceTensorOp_t>(
                     CUDNN_ATTR_REDUCTION_OPERATOR) == CUDNN_REDUCE_TENSOR_ADD;
    std::ranges::fill(y.values, isSum ? 0 : -INFINITY);
    x.forEach([&](const Index &at) {
      float &total = y[{at[0], y.findGroup(x, at[1]), at[2], at[3]}];
      total = isSum ? total + x[at] : std::max(total, x[at]);
    });
    return y;
  }

  Tensor map(const Descriptor &operation) const {
    const Descriptor &function = operation[CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR];
    auto mode = function.get<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
    Tensor y(operation[CUDNN_ATTR_OPERATION_POINTWISE_YDESC]);
    if (mode == CUDNN_POINTWISE_GEN_INDEX) {
      auto axis = function.get<int64_t>(CUDNN_ATTR_POINTWISE_AXIS);
      y.forEach([&](const Index &at) { y[at] = static_cast<float>(at.at(axis)); });
      return y;
    }
    Tensor x = read(operation[CUDNN_ATTR_OPERATION_POINTWISE_XDESC]);
    auto readIfSet = [&](Descriptor::Name name) {
      return operation.parts.contains(name) ? read(operation[name]) : x;
    };
    Tensor b = readIfSet(CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
    Tensor t = readIfSet(CUDNN_ATTR_OPERATION_POINTWISE_TDESC);
    y.forEach([&](const Index &at) { y[at] = apply(mode, x[at], b[at], t[at]); });
    return y;
  }

  const Arguments &arguments;
  std::map<int64_t, std::vector<float>> virtuals;
};

} // namespace

void interpret(const Descriptor &graph, const Arguments &arguments) {
  Interpreter interpreter(arguments);
  for (const Descriptor &operation : graph.parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS))
    interpreter.run(operation);
}

} // namespace autopar::doubles::cudnn
