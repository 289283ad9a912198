#ifdef __x86_64__

#include "Kernel.h"

#include <atomic>
#include <immintrin.h>

// NOLINTBEGIN(portability-simd-intrinsics)
namespace autopar::amx {
namespace {

/// AMX's own loads from the second-level cache would stall it.
[[gnu::always_inline]] inline void prefetchPair(const Tile *tiles) {
#pragma GCC unroll 32
  for (size_t offset = 0; offset < 2 * sizeof(Tile); offset += lineBytes)
    __builtin_prefetch(reinterpret_cast<const std::byte *>(tiles) + offset);
}

// Registers 0 to 3 hold the sums, 4 and 5 the left tiles, and 6 and 7 the right ones. They are not
// renamed, so each is loaded as soon as its last reader has been issued.

AUTOPAR_AMX [[gnu::always_inline]] inline void addBoth(const Tile *left, const Tile *right) {
  _tile_loadd(4, left, 64);
  _tile_loadd(6, right, 64);
  _tile_dpbf16ps(0, 4, 6);
  _tile_loadd(7, right + 1, 64);
  _tile_dpbf16ps(1, 4, 7);
  _tile_loadd(5, left + 1, 64);
  _tile_dpbf16ps(2, 5, 6);
  _tile_dpbf16ps(3, 5, 7);
}

/// Keeps the right tiles.
AUTOPAR_AMX [[gnu::always_inline]] inline void addLeft(const Tile *left) {
  _tile_loadd(4, left, 64);
  _tile_dpbf16ps(0, 4, 6);
  _tile_dpbf16ps(1, 4, 7);
  _tile_loadd(5, left + 1, 64);
  _tile_dpbf16ps(2, 5, 6);
  _tile_dpbf16ps(3, 5, 7);
}

/// Keeps the left tiles.
AUTOPAR_AMX [[gnu::always_inline]] inline void addRight(const Tile *right) {
  _tile_loadd(6, right, 64);
  _tile_dpbf16ps(0, 4, 6);
  _tile_dpbf16ps(2, 5, 6);
  _tile_loadd(7, right + 1, 64);
  _tile_dpbf16ps(1, 4, 7);
  _tile_dpbf16ps(3, 5, 7);
}

// Some compilers do not know that AMX's loads and stores touch memory, hence the fences.

AUTOPAR_AMX [[gnu::always_inline]] inline void storeSums(const Matrix<float> &square) {
  int64_t stride = square.rowStride * int64_t{sizeof(float)};
  _tile_stored(0, square.data, stride);
  _tile_stored(1, square.data + tileSide, stride);
  _tile_stored(2, square.getRow(tileSide), stride);
  _tile_stored(3, square.getRow(tileSide) + tileSide, stride);
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

} // namespace

template <int Parts>
AUTOPAR_AMX void multiplyPanels(const Tile *left, const Tile *right, int64_t steps,
                                Matrix<float> result, Write write, Prefetcher &ahead) {
  Prefetcher target(result, (steps + 1) / 2);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  _tile_zero(0);
  _tile_zero(1);
  _tile_zero(2);
  _tile_zero(3);
  for (int64_t step = 0; step < steps; ++step, left += 2 * Parts, right += 2 * Parts) {
    // Part p is at 2 * p. The product of the largest parts comes last.
    addBoth(left + 2 * (Parts - 1), right);
    if constexpr (Parts == 3) {
      prefetchPair(right + 2);
      addLeft(left + 2);
      prefetchPair(left);
      addRight(right + 2);
      prefetchPair(right + 4);
      addLeft(left);
      prefetchPair(left + 10);
      addRight(right + 4);
      prefetchPair(right + 6);
      addRight(right);
      prefetchPair(left + 8);
    } else if constexpr (Parts == 2) {
      addRight(right + 2);
      addLeft(left);
      addRight(right);
    }
    target.advance();
    ahead.advance();
  }
  if (write == Write::Overwrite && result.rows == panelSide && result.columns == panelSide) {
    storeSums(result);
    return;
  }
  alignas(64) float sums[panelSide][panelSide];
  storeSums(Matrix<float>::dense(sums, panelSide, panelSide));
  uint64_t columns = (uint64_t{1} << result.columns) - 1;
  for (int64_t row = 0; row < result.rows; ++row)
    for (int64_t first = 0; first < panelSide; first += tileSide) {
      auto inside = static_cast<__mmask16>(columns >> first);
      __m512 sum = _mm512_load_ps(&sums[row][first]);
      if (write == Write::Accumulate)
        sum = _mm512_add_ps(sum, _mm512_maskz_loadu_ps(inside, result.getRow(row) + first));
      _mm512_mask_storeu_ps(result.getRow(row) + first, inside, sum);
    }
}

template void multiplyPanels<1>(const Tile *, const Tile *, int64_t, Matrix<float>, Write,
                                Prefetcher &);
template void multiplyPanels<2>(const Tile *, const Tile *, int64_t, Matrix<float>, Write,
                                Prefetcher &);
template void multiplyPanels<3>(const Tile *, const Tile *, int64_t, Matrix<float>, Write,
                                Prefetcher &);

AUTOPAR_AMX void configureTiles() {
  struct alignas(64) Configuration {
    std::array<uint8_t, 16> palette{1};
    std::array<uint16_t, 16> rowBytes{64, 64, 64, 64, 64, 64, 64, 64};
    std::array<uint8_t, 16> rows{16, 16, 16, 16, 16, 16, 16, 16};
  };
  static constexpr Configuration configuration;
  _tile_loadconfig(&configuration);
}

AUTOPAR_AMX void releaseTiles() { _tile_release(); }

} // namespace autopar::amx
// NOLINTEND(portability-simd-intrinsics)

#endif
