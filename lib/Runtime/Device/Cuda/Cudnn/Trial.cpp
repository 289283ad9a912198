// The gradient is a function of its operands whether or not they came from a forward pass, so all
// of them can be random.

#include "Trial.h"

#include "autopar/Support/Error.h"
#include "autopar/Support/Half.h"

#include <cmath>
#include <random>

namespace autopar::cudnn {
namespace {

/// The tolerance, relative to a tensor's largest element. It allows a few roundings to bf16; a
/// wrong mask, scale or stride is off by far more.
constexpr float tolerance = 1.0F / 32;

constexpr std::array<const char *, OperandCount> names = {"query",
                                                          "key",
                                                          "value",
                                                          "output",
                                                          "log-sum-exp",
                                                          "output's gradient",
                                                          "query's gradient",
                                                          "key's gradient",
                                                          "value's gradient"};

template <typename Visit>
void withElement(cudnnDataType_t type, const Visit &visit) {
  if (type == CUDNN_DATA_FLOAT)
    visit(float());
  else if (type == CUDNN_DATA_HALF)
    visit(Float16());
  else
    visit(BFloat16());
}

void randomize(cuda::HostCopies &copies, const AttentionShape &shape, const Buffers &buffers) {
  std::minstd_rand random;
  for (int operand = 0; operand < shape.getOperandCount(); ++operand) {
    // Scores have a deviation of about 1 and weights stay in range, whatever the scale.
    float spread = 1, middle = 0;
    if (operand == Query && shape.scale != 0)
      spread = 3 / (std::abs(shape.scale) * std::sqrt(static_cast<float>(shape.keyWidth)));
    if (operand == LogSumExp)
      middle = std::log(static_cast<float>(shape.keys));
    std::uniform_real_distribution<float> draw(middle - spread, middle + spread);
    withElement(shape.getType(operand), [&]<typename Element>(Element) {
      std::vector<Element> values(buffers[operand].size() / sizeof(Element));
      std::ranges::generate(values, [&] { return Element(draw(random)); });
      copies.upload(buffers[operand].data(), std::as_bytes(std::span(values)));
    });
  }
}

/// The operand's elements, without whatever lies between them.
std::vector<float> download(cuda::HostCopies &copies, const AttentionShape &shape,
                            const Buffers &buffers, int operand) {
  std::vector<float> result;
  withElement(shape.getType(operand), [&]<typename Element>(Element) {
    std::vector<Element> values(buffers[operand].size() / sizeof(Element));
    copies.download(reinterpret_cast<std::byte *>(values.data()),
                    buffers[operand].first(values.size() * sizeof(Element)));
    Sizes sizes = shape.getShape(operand), strides = shape.strides[operand];
    for (int64_t row = 0; row < sizes[0] * sizes[1] * sizes[2]; ++row) {
      int64_t start = row / sizes[2] / sizes[1] * strides[0] +
                      row / sizes[2] % sizes[1] * strides[1] + row % sizes[2] * strides[2];
      for (int64_t column = 0; column < sizes[3]; ++column)
        result.push_back(static_cast<float>(values.at(start + column * strides[3])));
    }
  });
  return result;
}

bool isClose(const std::vector<float> &actual, const std::vector<float> &expected) {
  float largest = 0;
  for (float value : expected)
    largest = std::max(largest, std::abs(value));
  return std::ranges::equal(
      actual, expected, [&](float a, float b) { return std::abs(a - b) <= tolerance * largest; });
}

} // namespace

std::string compare(const cuda::Gpu &gpu, cuda::HostCopies &copies, const AttentionShape &shape,
                    const Buffers &buffers, const std::function<void()> &blockwise,
                    const std::function<void()> &fused) {
  int first = shape.isGradient ? QueryGradient : Output, end = shape.getOperandCount();
  std::array<std::vector<float>, OperandCount> expected;
  randomize(copies, shape, buffers);
  blockwise();
  for (int operand = first; operand < end; ++operand)
    expected[operand] = download(copies, shape, buffers, operand);

  std::string problem;
  randomize(copies, shape, buffers);
  try {
    fused();
  } catch (const Error &error) {
    problem = error.what();
  }
  for (int operand = first; operand < end && problem.empty(); ++operand)
    if (!isClose(download(copies, shape, buffers, operand), expected[operand]))
      problem = std::string("cuDNN gets the ") + names[operand] + " wrong";
  for (std::span<std::byte> buffer : buffers)
    gpu.fill(buffer.data(), std::byte{0}, buffer.size());
  return problem;
}

} // namespace autopar::cudnn
