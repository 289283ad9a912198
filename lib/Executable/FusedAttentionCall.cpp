#include "autopar/Executable/FusedAttentionCall.h"

#include "autopar/Core/Executable.h"
#include "autopar/Support/Error.h"

#include <algorithm>
#include <bit>

namespace autopar {
namespace {

using Call = FusedAttentionCall;

void requireOfAttention(bool condition, const std::string &need) {
  if (!condition)
    throw Error("the routine 'fused_attention' needs " + need);
}

bool isOfScores(Call::Operand operand) {
  return operand == Call::Bias || operand == Call::Kept || operand == Call::BiasGradient;
}

Call::Tensor describe(const proto::LibraryCall::Operand &given, Call::Operand operand) {
  int rank = operand == Call::LogSumExp ? 3 : 4;
  requireOfAttention(given.shape_size() == rank && std::ranges::min(given.shape()) > 0,
                     "operands of rank 4, or 3 for the log-sum-exp, that are not empty");
  bool hasHeadsFirst = isOfScores(operand) || operand == Call::LogSumExp;
  Call::Tensor tensor{&given.view().buffer(), given.dtype()};
  int64_t dense = 1;
  for (int dim = 4; dim-- > 0; dense *= tensor.shape[dim]) {
    int own = hasHeadsFirst ? dim : std::array{0, 2, 1, 3}[dim];
    tensor.shape[dim] = own < rank ? given.shape(own) : 1;
    // A view may give a dimension of size 1 any stride, and cuDNN may not.
    tensor.strides[dim] = tensor.shape[dim] == 1 ? dense : given.view().strides(own);
    requireOfAttention(tensor.strides[dim] == dense || (!hasHeadsFirst && dim < 3),
                       "dense masks and log-sum-exps, and contiguous rows");
  }
  return tensor;
}

} // namespace

int64_t Call::Tensor::findRow(int64_t sample, int64_t head, int64_t position) const {
  return sample % shape[0] * strides[0] + head % shape[1] * strides[1] +
         position % shape[2] * strides[2];
}

int64_t Call::Tensor::getSpannedBytes() const {
  return (findRow(shape[0] - 1, shape[1] - 1, shape[2] - 1) + shape[3]) * getByteWidth(dtype);
}

Call::FusedAttentionCall(const proto::LibraryCall &call) : isGradient(call.outputs_size() > 2) {
  const auto &numbers = call.parameters();
  requireOfAttention(numbers.size() == 6, "six parameters");
  isCausal = numbers[0] != 0;
  window = numbers[1];
  scale = static_cast<float>(std::bit_cast<double>(numbers[4]));
  keepScale = static_cast<float>(std::bit_cast<double>(numbers[5]));

  std::vector<Operand> inputs{Query, Key, Value}, outputs{Output, LogSumExp};
  if (isGradient) {
    inputs.insert(inputs.end(), {Output, LogSumExp, OutputGradient});
    outputs = {QueryGradient, KeyGradient, ValueGradient};
  }
  if (numbers[2] != 0)
    inputs.push_back(Bias);
  if (numbers[3] != 0)
    inputs.push_back(Kept);
  if (numbers[2] != 0 && call.outputs_size() == 4)
    outputs.push_back(BiasGradient);
  requireOfAttention(call.inputs_size() == std::ssize(inputs) &&
                         call.outputs_size() == std::ssize(outputs),
                     "the operands that its parameters name");
  for (int i = 0; Operand operand : inputs)
    tensors[operand] = describe(call.inputs(i++), operand);
  for (int i = 0; Operand operand : outputs) {
    tensors[operand] = describe(call.outputs(i++), operand);
    tensors[operand].isWritten = true;
  }

  const auto &q = tensors[Query].shape, &v = tensors[Value].shape;
  dtype = tensors[Query].dtype;
  batch = q[0], heads = q[1], queries = q[2], keyWidth = q[3];
  keyHeads = v[1], keys = v[2], valueWidth = v[3];
  requireOfAttention(heads % keyHeads == 0, "key heads that divide the heads");
  requireOfAttention(isCausal ? queries == keys && window >= 0 : window == 0,
                     "as many queries as keys if causal, and to be causal for a window");

  using Sizes = std::array<int64_t, 4>;
  Sizes key{batch, keyHeads, keys, keyWidth}, value{batch, keyHeads, keys, valueWidth};
  Sizes output{batch, heads, queries, valueWidth}, scores{batch, heads, queries, keys};
  Sizes sums{batch, heads, queries, 1}, bias = scores;
  for (int dim = 0; dim < 3; ++dim)
    bias[dim] = tensors[Bias].shape[dim] == 1 ? 1 : bias[dim];
  std::array<Sizes, NumOperands> shapes{q,    key,    value, output, sums,  output,
                                        bias, scores, q,     key,    value, scores};
  for (int operand = 0; operand < NumOperands; ++operand)
    requireOfAttention(!tensors[operand] ||
                           (tensors[operand].shape == shapes[operand] &&
                            tensors[operand].dtype == (operand == LogSumExp ? proto::F32 : dtype)),
                       "operands whose shapes and types agree");
  requireOfAttention(dtype == proto::F16 || dtype == proto::BF16, "operands of f16 or bf16");
}

} // namespace autopar
