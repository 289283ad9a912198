#ifndef AUTOPAR_SUPPORT_HALF_H
#define AUTOPAR_SUPPORT_HALF_H

#include <bit>
#include <cstdint>

namespace autopar {

// Conversions to 16 bits round to nearest, ties to even, and keep NaN a NaN. All four are selects
// over plain arithmetic, so that loops around them vectorise.

/// IEEE 754 binary16.
struct Float16 {
  uint16_t bits = 0;

  Float16() = default;
  explicit Float16(float value) {
    auto word = std::bit_cast<uint32_t>(value);
    uint32_t magnitude = word & 0x7fffffffU;
    uint32_t normal = (magnitude - exponentGap + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    // Floats near 0.5 are 2^-24 apart, like subnormal halves, so the addition does the rounding.
    uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) -
                         std::bit_cast<uint32_t>(0.5F);
    uint32_t result = magnitude < std::bit_cast<uint32_t>(0x1p-14F) ? subnormal : normal;
    result = magnitude >= std::bit_cast<uint32_t>(0x1p16F) ? 0x7c00U : result;
    result = magnitude > 0x7f800000U ? 0x7e00U : result;
    bits = static_cast<uint16_t>(result | ((word >> 16) & 0x8000U));
  }

  explicit operator float() const {
    uint32_t magnitude = bits & 0x7fffU;
    uint32_t result = (magnitude << 13) + exponentGap;
    float subnormal = static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F;
    result = magnitude < 0x400U ? std::bit_cast<uint32_t>(subnormal) : result;
    result = magnitude >= 0x7c00U ? result | 0x7f800000U : result;
    return std::bit_cast<float>(result | ((bits & 0x8000U) << 16));
  }

private:
  /// The difference of the two exponent biases, at a float's exponent.
  static constexpr uint32_t exponentGap = (127U - 15U) << 23;
};

/// The upper half of a float.
struct BFloat16 {
  uint16_t bits = 0;

  BFloat16() = default;
  explicit BFloat16(float value) {
    auto word = std::bit_cast<uint32_t>(value);
    uint32_t rounded = word + 0x7fffU + ((word >> 16) & 1U);
    bool isNan = (word & 0x7fffffffU) > 0x7f800000U;
    bits = static_cast<uint16_t>((isNan ? word | 0x400000U : rounded) >> 16);
  }

  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

} // namespace autopar

#endif // AUTOPAR_SUPPORT_HALF_H
