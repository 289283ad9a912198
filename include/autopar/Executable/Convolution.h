#ifndef AUTOPAR_EXECUTABLE_CONVOLUTION_H
#define AUTOPAR_EXECUTABLE_CONVOLUTION_H

#include "autopar/executable.pb.h"

#include <array>

namespace autopar {

/// The dimensions of the input, the weight and the output, as they lie in memory.
inline std::array<std::vector<int64_t>, 3> getShapes(const proto::Convolution &op) {
  std::vector<int64_t> input{op.batch()}, weight{op.groups(), op.filters()}, output{op.batch()};
  for (const proto::Convolution::Dimension &dim : op.dimensions()) {
    input.push_back(dim.input());
    weight.push_back(dim.window());
    output.push_back(dim.output());
  }
  input.insert(input.end(), {op.groups(), op.channels()});
  weight.push_back(op.channels());
  output.insert(output.end(), {op.groups(), op.filters()});
  return {input, weight, output};
}

/// The buffers, in the same order.
inline std::array<const proto::Buffer *, 3> getBuffers(const proto::Convolution &op) {
  return {&op.input(), &op.weight(), &op.output()};
}

/// The same for instructions that differ only in their buffers.
inline std::string getGeometryKey(proto::Convolution op) {
  op.clear_input();
  op.clear_weight();
  op.clear_output();
  op.clear_workspace();
  return op.SerializeAsString();
}

} // namespace autopar

#endif // AUTOPAR_EXECUTABLE_CONVOLUTION_H
