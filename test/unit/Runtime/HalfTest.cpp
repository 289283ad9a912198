#include "autopar/Support/Half.h"

#include <cmath>
#include <gtest/gtest.h>

namespace autopar {
namespace {

template <typename Half>
float decode(int bits) {
  return static_cast<float>(std::bit_cast<Half>(static_cast<uint16_t>(bits)));
}

/// Visits every finite value and the ties and near-ties above it, with both signs.
template <typename Half>
void checkRounding(int infinity) {
  for (int sign : {0, 0x8000}) {
    for (int bits = sign; bits < sign + infinity; ++bits) {
      float low = decode<Half>(bits);
      bool isLargest = bits + 1 == sign + infinity;
      float gap = isLargest ? low - decode<Half>(bits - 1) : decode<Half>(bits + 1) - low;
      float tie = low + gap / 2;
      ASSERT_EQ(Half(low).bits, bits);
      ASSERT_EQ(Half(std::nextafter(tie, low)).bits, bits);
      ASSERT_EQ(Half(tie).bits, bits + bits % 2);
      ASSERT_EQ(Half(std::nextafter(tie, tie * 2)).bits, bits + 1);
    }
  }
  EXPECT_EQ(decode<Half>(infinity), INFINITY);
  EXPECT_EQ(static_cast<float>(Half(-INFINITY)), -INFINITY);
  for (uint32_t nan : {0x7f800001U, 0x7fc00000U, 0xffffffffU})
    EXPECT_TRUE(std::isnan(static_cast<float>(Half(std::bit_cast<float>(nan)))));
}

TEST(Half, Float16RoundsToNearestEven) {
  EXPECT_EQ(decode<Float16>(0x0001), 0x1p-24F);
  EXPECT_EQ(decode<Float16>(0xc100), -2.5F);
  EXPECT_EQ(decode<Float16>(0x7bff), 65504);
  checkRounding<Float16>(0x7c00);
}

TEST(Half, BFloat16RoundsToNearestEven) {
  EXPECT_EQ(decode<BFloat16>(0xc020), -2.5F);
  checkRounding<BFloat16>(0x7f80);
}

} // namespace
} // namespace autopar
