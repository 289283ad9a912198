#ifndef AUTOPAR_RUNTIME_DEVICE_CPU_VECTORIZE_H
#define AUTOPAR_RUNTIME_DEVICE_CPU_VECTORIZE_H

#include <bit>
#include <cmath>
#include <cstdint>

namespace autopar {

#ifdef __x86_64__
namespace detail {

enum class VectorUnit : uint8_t { Sse, Avx2, Avx512 };

inline VectorUnit getVectorUnit() {
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl"))
    return VectorUnit::Avx512;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return VectorUnit::Avx2;
  return VectorUnit::Sse;
}

template <typename Body>
[[gnu::target("avx2,fma"), gnu::flatten]] void runWithAvx2(Body body) {
  body();
}

template <typename Body>
[[gnu::target("avx512bw,avx512dq,avx512vl,fma"), gnu::flatten]] void runWithAvx512(Body body) {
  body();
}

} // namespace detail
#endif

/// Runs `body` compiled for this processor's widest vectors. That covers only what is inlined into
/// it, so its helpers are always_inline. Unlike target_clones, it works in templates.
template <typename Body>
void vectorize(const Body &body) {
#ifdef __x86_64__
  switch (detail::getVectorUnit()) {
  case detail::VectorUnit::Avx512:
    return detail::runWithAvx512(body);
  case detail::VectorUnit::Avx2:
    return detail::runWithAvx2(body);
  case detail::VectorUnit::Sse:
    break;
  }
#endif
  body();
}

/// e^x for x up to 88, within 1.2e-7 of it, and 0 where it would be subnormal. NaN stays NaN.
[[gnu::always_inline]] inline float exponential(float x) {
  // x = n ln 2 + r with |r| <= ln 2 / 2. The sum rounds n into the lowest bits of `shifted`.
  constexpr float shift = 0x1.8p23F;
  constexpr double ln2 = 0.693147180559945309;
  // Its few digits make the product with n exact.
  constexpr float ln2High = 0x1.62e4p-1F;
  float shifted = x * static_cast<float>(1 / ln2) + shift;
  float n = shifted - shift;
  float r = x - n * ln2High - n * static_cast<float>(ln2 - ln2High);
  float series = r * (1.0F / 5040) + 1.0F / 720;
  series = series * r + 1.0F / 120;
  series = series * r + 1.0F / 24;
  series = series * r + 1.0F / 6;
  series = series * r + 0.5F;
  series = series * r + 1;
  series = series * r + 1;
  auto power = std::bit_cast<float>((std::bit_cast<uint32_t>(shifted) + 127) << 23);
  float result = series * power;
  return x < -87.0F ? 0 : result;
}

[[gnu::always_inline]] inline double exponential(double x) { return std::exp(x); }

} // namespace autopar

#endif // AUTOPAR_RUNTIME_DEVICE_CPU_VECTORIZE_H
