// "top_k": for each row of an f32 input [..., n], the positions of the k elements of largest
// magnitude, ascending, as i64 [..., k]. NaN is the largest, and of equals the first wins.
//
// Radix select: three passes find the k-th largest key a digit at a time, and a fourth collects the
// positions, which therefore come out in order.

#include "Runtime/Device/Routine.h"
#include "autopar/Runtime/Device/Cpu/Operations.h"

#include <algorithm>
#include <array>
#include <bit>

namespace autopar {

/// Magnitudes are ordered like their bits. All NaNs get the one key above infinity's.
static uint32_t getKey(float value) {
  return std::min(std::bit_cast<uint32_t>(value) & 0x7fffffffU, 0x7f800001U);
}

static void selectLargest(std::span<const float> row, std::span<int64_t> positions) {
  constexpr int digitBits = 11;
  constexpr uint32_t lastDigit = (1U << digitBits) - 1;
  // Keys whose known bits exceed the threshold's are chosen, and `missing` of those that equal it.
  uint32_t threshold = 0, known = 0;
  int64_t missing = std::ssize(positions);
  for (int shift = 2 * digitBits; shift >= 0; shift -= digitBits) {
    std::array<int64_t, lastDigit + 1> counts{};
    for (float value : row)
      if (uint32_t key = getKey(value); (key & known) == threshold)
        ++counts[key >> shift & lastDigit];
    uint32_t digit = lastDigit;
    for (; counts[digit] < missing; --digit)
      missing -= counts[digit];
    threshold |= digit << shift;
    known |= lastDigit << shift;
  }

  auto next = positions.begin();
  for (int64_t i = 0; next != positions.end(); ++i)
    if (uint32_t key = getKey(row[i]); key > threshold || (key == threshold && missing-- > 0))
      *next++ = i;
}

static std::function<void()> prepareTopK(const proto::LibraryCall &call, const Bindings &bindings,
                                         CpuContext &context) {
  RowSelection sizes(call);
  requireOfCall(call, call.inputs(0).dtype() == proto::F32 && call.parameters().empty(),
                "an f32 input and no parameters");
  const auto *input =
      reinterpret_cast<const float *>(bindings.getAddress(call.inputs(0).view().buffer()));
  auto *positions =
      reinterpret_cast<int64_t *>(bindings.getAddress(call.outputs(0).view().buffer()));
  size_t length = sizes.length, k = sizes.k;
  return divide(context.workers, k == 0 ? 0 : sizes.rows, sizes.rows * sizes.length / pieceElements,
                [=](int64_t begin, int64_t end, int) {
                  for (int64_t row = begin; row < end; ++row)
                    selectLargest({input + row * length, length}, {positions + row * k, k});
                });
}

static const Routine<CpuContext> topKRoutine("top_k", prepareTopK);

} // namespace autopar
