#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CPU_AMX_PANELS_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CPU_AMX_PANELS_H

#include "autopar/Runtime/Device/Cpu/Matrix.h"

#include <algorithm>
#include <array>

#define AUTOPAR_AMX [[gnu::target("amx-tile,amx-bf16,avx512f,avx512dq")]]

namespace autopar::amx {

/// An AMX register: 16 x 16 pairs of bf16 numbers, or as many f32 sums.
constexpr int64_t tileSide = 16;
struct alignas(64) Tile {
  std::array<uint32_t, tileSide * tileSide> words;
};

/// A panel is this many rows of the left operand or columns of the right one. It is stored in
/// steps of this many terms. A step has two tiles for each part, the largest part first.
constexpr int64_t panelSide = 2 * tileSide;

inline int64_t countPanels(int64_t size) { return (size + panelSide - 1) / panelSide; }

/// An operand of a matmul, with the terms of the sum as its columns.
struct Operand {
  Matrix<float> matrix;
  bool isLeft;

  Operand sliceRows(int64_t first, int64_t most) const {
    return {matrix.sliceRows(first, std::min(most, matrix.rows - first)), isLeft};
  }
  Operand sliceTerms(int64_t first, int64_t most) const {
    return {matrix.sliceColumns(first, std::min(most, matrix.columns - first)), isLeft};
  }
};

/// Writes the operand's panels one after the other, padded with zeros. Each number becomes `Parts`
/// bf16 numbers whose sum it is. Returns false if there are none, as for an infinity.
template <int Parts>
AUTOPAR_AMX bool pack(const Operand &operand, Tile *panels);

} // namespace autopar::amx

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CPU_AMX_PANELS_H
