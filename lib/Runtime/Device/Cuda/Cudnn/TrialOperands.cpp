#include "TrialOperands.h"

#include "autopar/Core/Executable.h"
#include "autopar/Support/Half.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace autopar::cudnn {
namespace {

template <typename Visit>
void withElement(proto::DType dtype, const Visit &visit) {
  if (dtype == proto::F32)
    visit(float());
  else if (dtype == proto::F16)
    visit(Float16());
  else
    visit(BFloat16());
}

/// The gradient is a function of its operands whether or not they came from a forward pass, so its
/// output and log-sum-exp are random too. Scores have a deviation of about 1, whatever the scale.
std::vector<float> drawTable(const FusedAttentionCall &op, int operand, int64_t size) {
  using enum FusedAttentionCall::Operand;
  bool hasOwnNumbers = operand == LogSumExp || operand == Bias || operand == Kept;
  std::minstd_rand random(hasOwnNumbers ? operand : 1);
  std::uniform_real_distribution<float> draw(-1, 1);
  float squared = 3 / (std::abs(op.scale) * std::sqrt(static_cast<float>(op.keyWidth)));
  float spread = std::min(std::sqrt(squared), 4.0F);
  // Like left padding, the bias hides whole tiles of keys before the first that is attended.
  int64_t hidden = std::min<int64_t>(op.keys / 2, 300);
  std::vector<float> table;
  for (int64_t i = 0; i < size; ++i) {
    float number = draw(random);
    if (operand == LogSumExp)
      number += std::log(static_cast<float>(std::max(op.queries, op.keys))) / 2;
    else if (operand == Bias)
      number = i < hidden || number < -0.5F ? -INFINITY : number;
    else if (operand == Kept)
      number = number < -0.5F ? 0 : 1;
    else
      number *= spread;
    table.push_back(number);
  }
  return table;
}

} // namespace

TrialOperands::TrialOperands(cuda::GpuContext &context, const FusedAttentionCall &op,
                             Addresses addresses)
    : context(context), op(op), addresses(addresses) {
  for (int operand = 0; operand < FusedAttentionCall::NumOperands; ++operand) {
    const FusedAttentionCall::Tensor &tensor = op.tensors[operand];
    if (!tensor)
      continue;
    if (proto::Buffer::Space space = tensor.buffer->space();
        space != proto::Buffer::SCRATCH && space != proto::Buffer::WORKSPACE) {
      ownMemory.push_back(context.gpu.allocate(tensor.getSpannedBytes(), "a trial of cuDNN"));
      this->addresses[operand] = ownMemory.back().get();
    }
    if (tensor.isWritten)
      context.gpu.fill(getAddress(operand), std::byte{0xff}, tensor.getSpannedBytes());
    else
      fillInput(static_cast<Operand>(operand));
  }
}

/// Queries, keys and values may share memory, so an element of theirs follows from its address.
void TrialOperands::fillInput(Operand operand) {
  std::byte *address = getAddress(operand);
  int64_t bytes = op[operand].getSpannedBytes(), width = getByteWidth(op[operand].dtype);
  std::vector<float> drawn = drawTable(op, operand, period);
  auto phase = static_cast<int64_t>(cuda::toDevice(address) / width % period);
  if (operand == FusedAttentionCall::Bias)
    phase = 0;
  withElement(op[operand].dtype, [&]<typename Element>(Element) {
    std::vector<Element> elements;
    for (int64_t i = 0; i < period + longestRun; ++i) {
      elements.push_back(Element(drawn[(phase + i) % period]));
      tables[operand].push_back(static_cast<float>(elements.back()));
    }
    context.copies.upload(
        address, std::as_bytes(std::span(elements)).first(std::min(bytes, period * width)));
  });
  for (int64_t done = period * width; done < bytes; done *= 2)
    context.gpu.copy(address + done, address, std::min(done, bytes - done));
}

const float *TrialOperands::getInput(Operand operand, const Row &row, int64_t column) const {
  int64_t element = op[operand].findRow(row.sample, row.head, row.position) + column;
  return &tables[operand][element % period];
}

std::vector<float> TrialOperands::downloadOutput(Operand operand, const Row &row) const {
  std::vector<float> numbers;
  withElement(op[operand].dtype, [&]<typename Element>(Element) {
    std::vector<Element> elements(op[operand].shape[3]);
    int64_t first = op[operand].findRow(row.sample, row.head, row.position);
    context.copies.download(
        reinterpret_cast<std::byte *>(elements.data()),
        {getAddress(operand) + first * sizeof(Element), elements.size() * sizeof(Element)});
    for (Element element : elements)
      numbers.push_back(static_cast<float>(element));
  });
  return numbers;
}

void TrialOperands::zero() const {
  for (int operand = 0; operand < FusedAttentionCall::NumOperands; ++operand)
    if (const FusedAttentionCall::Tensor &tensor = op.tensors[operand])
      context.gpu.fill(getAddress(operand), std::byte{0}, tensor.getSpannedBytes());
  // The stream must be done with the trial's own memory before that is freed.
  context.copies.finish();
}

} // namespace autopar::cudnn
