// The three convolution operations, straight from their definition.

#include "Descriptor.h"
#include "autopar/Support/Half.h"

#include <array>
#include <bit>
#include <optional>

namespace autopar::doubles::cudnn {
namespace {

using Numbers = std::vector<int64_t>;

struct Names {
  /// Which of x, w and y is written.
  int result;
  /// x, w, y, the convolution, alpha and beta.
  std::array<Descriptor::Name, 6> attributes;
};

std::optional<Names> findNames(cudnnBackendDescriptorType_t type) {
#define NAMES(kind, x, w, y)                                                                       \
  {                                                                                                \
    CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_##x, CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_##w,  \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_##y,                                             \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_CONV_DESC,                                       \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_ALPHA,                                           \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_BETA                                             \
  }
  if (type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
    return Names{2, NAMES(FORWARD, X, W, Y)};
  if (type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR)
    return Names{0, NAMES(BWD_DATA, DX, W, DY)};
  if (type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR)
    return Names{1, NAMES(BWD_FILTER, X, DW, DY)};
#undef NAMES
  return std::nullopt;
}

template <typename Element>
class Convolution {
  using Scalar = std::conditional_t<std::is_same_v<Element, double>, double, float>;

public:
  Convolution(const Descriptor &operation, const Names &names, const Arguments &arguments)
      : result(names.result), usesTf32(arguments.usesTf32) {
    if (operation.get<Scalar>(names.attributes[4]) != 1 ||
        operation.get<Scalar>(names.attributes[5]) != 0)
      throw Violation("the double takes only alpha 1 and beta 0");
    const Descriptor &own = operation[names.attributes[3]];
    steps = own.getAll<int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
    padding = own.getAll<int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
    dilations = own.getAll<int64_t>(CUDNN_ATTR_CONVOLUTION_DILATIONS);
    auto after = own.getAll<int64_t>(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS);
    auto rank = own.get<int64_t>(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS);
    if (own.get<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) !=
        CUDNN_CROSS_CORRELATION)
      throw Violation("the double does not flip the filter");

    for (int part = 0; part < 3; ++part) {
      const Descriptor &tensor = operation[names.attributes[part]];
      shapes[part] = tensor.getAll<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS);
      strides[part] = tensor.getAll<int64_t>(CUDNN_ATTR_TENSOR_STRIDES);
      if (rank < 2 || rank > 3 || std::ssize(shapes[part]) != rank + 2)
        throw Violation("a convolution has two or three spatial dimensions");
      int64_t count = 1;
      for (size_t dim = 0; dim < shapes[part].size(); ++dim)
        count += (shapes[part][dim] - 1) * strides[part].at(dim);
      data[part] = reinterpret_cast<Element *>(
          translate(arguments.addresses.at(tensor.get<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID)),
                    count * sizeof(Element)));
      if (part == result)
        sums.resize(count);
    }
    const auto &[x, w, y] = shapes;
    bool agrees = x[0] == y[0] && w[0] == y[1] && x[1] % w[1] == 0 && w[0] % (x[1] / w[1]) == 0;
    for (int64_t dim = 0; dim < rank; ++dim) {
      int64_t padded = x[dim + 2] + padding.at(dim) + after.at(dim);
      agrees &=
          y[dim + 2] == (padded - (w[dim + 2] - 1) * dilations.at(dim) - 1) / steps.at(dim) + 1;
    }
    if (!agrees)
      throw Violation("the shapes of a convolution disagree");
  }

  void run() {
    int64_t channels = shapes[1][1], perGroup = shapes[1][0] / (shapes[0][1] / channels);
    for (int64_t n = 0; n < shapes[0][0]; ++n)
      for (int64_t k = 0; k < shapes[1][0]; ++k)
        for (int64_t c = 0; c < channels; ++c)
          add(2, {n * strides[0][0] + (k / perGroup * channels + c) * strides[0][1],
                  k * strides[1][0] + c * strides[1][1], n * strides[2][0] + k * strides[2][1]});
    for (size_t i = 0; i < sums.size(); ++i)
      data[result][i] = static_cast<Element>(static_cast<Scalar>(sums[i]));
  }

private:
  double read(Element value) const {
    if constexpr (std::is_same_v<Element, float>)
      return std::bit_cast<float>(std::bit_cast<uint32_t>(value) & (usesTf32 ? ~0x1fffU : ~0U));
    return static_cast<Scalar>(value);
  }

  void add(size_t dim, std::array<int64_t, 3> at) {
    if (dim == shapes[0].size()) {
      double product = 1;
      for (int part = 0; part < 3; ++part)
        product *= part == result ? 1 : read(data[part][at[part]]);
      sums[at[result]] += product;
      return;
    }
    for (int64_t o = 0; o < shapes[2][dim]; ++o)
      for (int64_t k = 0; k < shapes[1][dim]; ++k)
        if (int64_t i = o * steps[dim - 2] + k * dilations[dim - 2] - padding[dim - 2];
            i >= 0 && i < shapes[0][dim])
          add(dim + 1, {at[0] + i * strides[0][dim], at[1] + k * strides[1][dim],
                        at[2] + o * strides[2][dim]});
  }

  int result;
  bool usesTf32;
  Numbers steps, padding, dilations;
  std::array<Numbers, 3> shapes, strides;
  std::array<Element *, 3> data{};
  std::vector<double> sums;
};

} // namespace

bool convolve(const Descriptor &operation, const Arguments &arguments) {
  std::optional<Names> names = findNames(operation.type);
  if (!names)
    return false;
  auto type = operation[names->attributes[0]].get<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE);
  if (type == CUDNN_DATA_DOUBLE)
    Convolution<double>(operation, *names, arguments).run();
  else if (type == CUDNN_DATA_HALF)
    Convolution<Float16>(operation, *names, arguments).run();
  else if (type == CUDNN_DATA_BFLOAT16)
    Convolution<BFloat16>(operation, *names, arguments).run();
  else
    Convolution<float>(operation, *names, arguments).run();
  return true;
}

} // namespace autopar::doubles::cudnn
