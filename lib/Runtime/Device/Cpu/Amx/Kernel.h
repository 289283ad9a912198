#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CPU_AMX_KERNEL_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CPU_AMX_KERNEL_H

#include "Panels.h"

namespace autopar::amx {

constexpr int64_t lineBytes = 64;

/// Brings a matrix into the second-level cache, a few rows at a time.
class Prefetcher {
public:
  Prefetcher(const Matrix<float> &matrix, int64_t turns)
      : rest(matrix.columnStride == 1 ? matrix : matrix.transposed()),
        rowsPerTurn(rest.columns == 0 ? 0 : (rest.rows + turns - 1) / turns) {}

  [[gnu::always_inline]] void advance() {
    int64_t rows = std::min(rowsPerTurn, rest.rows);
    for (int64_t row = 0; row < rows; ++row) {
      auto address = std::bit_cast<uintptr_t>(rest.getRow(row));
      uintptr_t end = address + rest.columns * sizeof(float);
      for (address -= address % lineBytes; address < end; address += lineBytes)
        __builtin_prefetch(std::bit_cast<void *>(address), 0, 2);
    }
    rest = rest.sliceRows(rows, rest.rows - rows);
  }

private:
  Matrix<float> rest;
  int64_t rowsPerTurn;
};

/// The thread may multiply panels between these two calls.
AUTOPAR_AMX void configureTiles();
AUTOPAR_AMX void releaseTiles();

/// Multiplies two panels into a result of at most 32 x 32. `ahead` gets a turn at each step.
template <int Parts>
AUTOPAR_AMX void multiplyPanels(const Tile *left, const Tile *right, int64_t steps,
                                Matrix<float> result, Write write, Prefetcher &ahead);

} // namespace autopar::amx

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CPU_AMX_KERNEL_H
