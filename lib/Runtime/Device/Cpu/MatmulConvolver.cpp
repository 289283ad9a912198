#include "Convolver.h"
#include "autopar/Runtime/Device/Cpu/Matrix.h"
#include "autopar/Runtime/Device/Cpu/Operations.h"

namespace autopar {
namespace {

template <typename T>
class RowMatmuls {
public:
  RowMatmuls(const Convolution &op, const Convolver::Parts &parts)
      : op(op), input(reinterpret_cast<T *>(parts[0])), weight(reinterpret_cast<T *>(parts[1])),
        output(reinterpret_cast<T *>(parts[2])) {
    for (const Convolution::Dimension &dim : op.dimensions)
      windowSize *= dim.window;
  }

  /// The positions are row-major numbers over the dimensions before `depth`.
  void add(int depth, int64_t inputAt, int64_t weightAt, int64_t outputAt) const {
    const Convolution::Dimension &dim = op.dimensions[depth];
    for (int64_t k = 0; k < dim.window; ++k) {
      // The windows whose element k lies inside the input.
      int64_t shift = k * dim.dilation - dim.padding;
      int64_t first = divideUp(std::max<int64_t>(-shift, 0), dim.stride);
      int64_t end = std::min(dim.output, divideUp(dim.input - shift, dim.stride));
      for (int64_t o = first; o < end; ++o) {
        int64_t x = inputAt * dim.input + o * dim.stride + shift;
        int64_t w = weightAt * dim.window + k, y = outputAt * dim.output + o;
        if (depth + 1 == std::ssize(op.dimensions)) {
          addRow(x, w, y, end - first, dim.stride);
          break;
        }
        add(depth + 1, x, w, y);
      }
    }
  }

private:
  void addRow(int64_t inputAt, int64_t weightAt, int64_t outputAt, int64_t rows,
              int64_t stride) const {
    int64_t groups = op.groups, channels = op.channels, filters = op.filters;
    for (int64_t g = 0; g < groups; ++g) {
      Matrix<T> x{input + (inputAt * groups + g) * channels, rows, channels,
                  stride * groups * channels};
      Matrix<T> w{weight + (g * filters * windowSize + weightAt) * channels, filters, channels,
                  windowSize * channels};
      Matrix<T> y{output + (outputAt * groups + g) * filters, rows, filters, groups * filters};
      if (op.result == Convolution::Output)
        multiply(x, w.transposed(), y, Write::Accumulate);
      else if (op.result == Convolution::Input)
        multiply(y, w, x, Write::Accumulate);
      else
        multiply(y.transposed(), x, w, Write::Accumulate);
    }
  }

  const Convolution &op;
  T *input, *weight, *output;
  int64_t windowSize = 1;
};

template <typename T>
Convolver makeConvolver(const Convolution &op) {
  return {[op, count = op.countElements(op.result)](const Convolver::Parts &parts, std::byte *) {
    std::fill_n(reinterpret_cast<T *>(parts[op.result]), count, 0);
    RowMatmuls<T> matmuls(op, parts);
    for (int64_t sample = 0; sample < op.batch; ++sample)
      matmuls.add(0, sample, 0, sample);
  }};
}

} // namespace

Convolver makeMatmulConvolver(const Convolution &op) {
  return op.dtype == proto::F64 ? makeConvolver<double>(op) : makeConvolver<float>(op);
}

} // namespace autopar
