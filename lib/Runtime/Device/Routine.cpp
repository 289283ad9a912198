#include "Routine.h"

#include <algorithm>

namespace autopar {

void requireOfCall(const proto::LibraryCall &call, bool condition, const std::string &need) {
  if (!condition)
    throw Error("the routine " + quote(call.routine()) + " needs " + need);
}

static bool isRowMajor(const proto::LibraryCall::Operand &operand) {
  if (std::ranges::count(operand.shape(), 0) > 0)
    return true;
  int64_t stride = 1;
  for (int dim = operand.shape_size(); dim-- > 0; stride *= operand.shape(dim))
    if (operand.shape(dim) != 1 && operand.view().strides(dim) != stride)
      return false;
  return true;
}

void requireDenseOperands(const proto::LibraryCall &call, int numInputs, int numOutputs) {
  requireOfCall(call, call.inputs_size() == numInputs && call.outputs_size() == numOutputs,
                std::to_string(numInputs) + " input(s) and " + std::to_string(numOutputs) +
                    " output(s)");
  requireOfCall(call,
                std::ranges::all_of(call.inputs(), isRowMajor) &&
                    std::ranges::all_of(call.outputs(), isRowMajor),
                "dense operands");
}

RowSelection::RowSelection(const proto::LibraryCall &call) {
  requireDenseOperands(call, 1, 1);
  const auto &input = call.inputs(0).shape(), &output = call.outputs(0).shape();
  int last = input.size() - 1;
  requireOfCall(call,
                last >= 0 && output.size() == input.size() && output[last] <= input[last] &&
                    std::equal(input.begin(), input.begin() + last, output.begin()) &&
                    call.outputs(0).dtype() == proto::I64,
                "an input [..., n] and an i64 output [..., k], with k at most n");
  for (int dim = 0; dim < last; ++dim)
    rows *= input[dim];
  length = input[last];
  k = output[last];
}

} // namespace autopar
