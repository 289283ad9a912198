#include "Shuffle.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace autopar::run {

/// SplitMix64's step: each bit of the value changes about half of the result's.
static uint64_t mix(uint64_t value) {
  value += 0x9e3779b97f4a7c15;
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

// A Feistel network permutes the numbers of an even count of bits. Following that permutation's
// cycle until it comes back below `count` permutes [0, count), in under 4 hops on average for all
// but tiny counts, whose halves get 3 bits because fewer mix badly.
int64_t getShuffled(int64_t place, int64_t count, uint64_t seed, int64_t epoch) {
  constexpr uint64_t rounds = 8;
  int halfBits = std::max<int>((std::bit_width(static_cast<uint64_t>(count - 1)) + 1) / 2, 3);
  uint64_t mask = (uint64_t{1} << halfBits) - 1;
  uint64_t key = mix(mix(seed) ^ static_cast<uint64_t>(epoch));
  auto value = static_cast<uint64_t>(place);
  do {
    uint64_t left = value >> halfBits, right = value & mask;
    for (uint64_t round = 0; round < rounds; ++round)
      left = std::exchange(right, left ^ (mix(key ^ (round << 32 | right)) & mask));
    value = left << halfBits | right;
  } while (std::cmp_greater_equal(value, count));
  return static_cast<int64_t>(value);
}

} // namespace autopar::run
