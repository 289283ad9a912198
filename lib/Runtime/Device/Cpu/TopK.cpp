// Radix select: three passes find the k-th largest key a digit at a time, and a fourth collects the
// positions, which therefore come out in order.

#include "autopar/Runtime/Device/Cpu/TopK.h"

#include <algorithm>
#include <array>
#include <bit>

namespace autopar {

/// Magnitudes are ordered like their bits. All NaNs get the one key above infinity's.
static uint32_t getKey(float value) {
  return std::min(std::bit_cast<uint32_t>(value) & 0x7fffffffU, 0x7f800001U);
}

void selectLargest(std::span<const float> row, std::span<int64_t> positions) {
  if (positions.empty())
    return;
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

} // namespace autopar
