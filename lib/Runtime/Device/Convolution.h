#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CONVOLUTION_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CONVOLUTION_H

#include "Routine.h"

#include <algorithm>

namespace autopar {

/// A call of "convolve", which computes one of three dense tensors from the other two, where
///   output[batch, o..., groups, filters] =
///       sum of input[batch, i..., groups, channels] * weight[groups, filters, k..., channels]
/// over the channels and k, with i = o * stride + k * dilation - padding. The inputs are the given
/// tensors, in that order. The parameters are the result's Part, and then the strides, the padding
/// and the dilations of one to three dimensions.
struct Convolution {
  enum Part : uint8_t { Input, Weight, Output };
  /// The input has the padding at both ends, and the output as many windows as fit.
  struct Dimension {
    int64_t input, window, output, stride, padding, dilation;
  };

  /// Throws Error if the call is malformed.
  explicit Convolution(const proto::LibraryCall &call) {
    requireDenseOperands(call, 2, 1);
    const auto &numbers = call.parameters();
    int rank = numbers.size() / 3;
    requireOfCall(call,
                  rank >= 1 && rank <= 3 && numbers.size() % 3 == 1 && numbers[0] >= Input &&
                      numbers[0] <= Output,
                  "a part, and the parameters of one to three dimensions");
    result = static_cast<Part>(numbers[0]);
    dtype = call.outputs(0).dtype();
    std::array<Shape, 3> shapes;
    for (int part = 0, given = 0; part < 3; ++part) {
      const auto &operand = part == result ? call.outputs(0) : call.inputs(given++);
      buffers[part] = &operand.view().buffer();
      shapes[part].assign(operand.shape().begin(), operand.shape().end());
      requireOfCall(call,
                    operand.dtype() == dtype && (dtype == proto::F32 || dtype == proto::F64 ||
                                                 dtype == proto::F16 || dtype == proto::BF16),
                    "operands of one floating-point type");
      requireOfCall(call, operand.shape_size() == rank + 3 && std::ranges::min(shapes[part]) > 0,
                    "operands of rank " + std::to_string(rank + 3) + " that are not empty");
    }
    const auto &[x, w, y] = shapes;
    batch = x[0], groups = w[0], filters = w[1], channels = w.back();
    requireOfCall(call,
                  y[0] == batch && x[rank + 1] == groups && y[rank + 1] == groups &&
                      x.back() == channels && y.back() == filters,
                  "operands that agree about the batch, groups, channels and filters");
    for (int i = 1; i <= rank; ++i) {
      Dimension dim{x[i], w[i + 1], y[i], numbers[i], numbers[rank + i], numbers[2 * rank + i]};
      requireOfCall(call,
                    dim.stride > 0 && dim.dilation > 0 && dim.padding >= 0 &&
                        std::max({dim.input, dim.window, dim.output, dim.stride, dim.padding,
                                  dim.dilation}) <= INT32_MAX,
                    "sizes and parameters that are not too small or too large");
      int64_t room = dim.input + 2 * dim.padding - (dim.window - 1) * dim.dilation - 1;
      requireOfCall(call, room >= 0 && room / dim.stride + 1 == dim.output,
                    "an output with as many windows as fit");
      dimensions.push_back(dim);
    }
  }

  int64_t countElements(int part) const {
    int64_t count =
        groups * std::array{batch * channels, filters * channels, batch * filters}[part];
    for (const Dimension &dim : dimensions)
      count *= std::array{dim.input, dim.window, dim.output}[part];
    return count;
  }

  proto::DType dtype;
  Part result;
  /// The channels and the filters are those of one group.
  int64_t batch, groups, channels, filters;
  std::vector<Dimension> dimensions;
  /// By part. They point into the call.
  std::array<const proto::Buffer *, 3> buffers{};
};

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CONVOLUTION_H
