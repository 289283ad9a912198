#include "autopar/Runtime/Device/Cpu/Matrix.h"

#include "OneDnn.h"
#include "Runtime/Device/Cpu/Amx/Amx.h"

#include <algorithm>
#include <array>

namespace autopar {
namespace {

constexpr int64_t panelDepth = 128;
constexpr int64_t panelWidth = 16;
using PanelRow = std::array<double, panelWidth>;

/// result += lhs . panel, for a result of at most `panelWidth` columns.
void addPanelMatmul(const Matrix<double> &lhs, const PanelRow *panel,
                    const Matrix<double> &result) {
  vectorize([=] {
    for (int64_t row = 0; row < lhs.rows; ++row) {
      PanelRow sums{};
      for (int64_t depth = 0; depth < lhs.columns; ++depth)
        for (int64_t column = 0; column < panelWidth; ++column)
          sums[column] += lhs.at(row, depth) * panel[depth][column];
      for (int64_t column = 0; column < result.columns; ++column)
        result.at(row, column) += sums[column];
    }
  });
}

/// The libraries write contiguous rows, so a column-major result is computed as its transpose.
template <typename T>
void makeResultRowMajor(Matrix<T> &lhs, Matrix<T> &rhs, Matrix<float> &result) {
  if (!result.isRowMajor()) {
    std::swap(lhs, rhs);
    lhs = lhs.transposed();
    rhs = rhs.transposed();
    result = result.transposed();
  }
}

} // namespace

void loadMatmulLibrary() { onednn::find("dnnl_sgemm"); }

void multiply(Matrix<float> lhs, Matrix<float> rhs, Matrix<float> result, Write write, int digits) {
  makeResultRowMajor(lhs, rhs, result);
  if (!amx::multiply(lhs, rhs, result, write, digits))
    onednn::multiply(lhs, rhs, result, write);
}

void multiply(Matrix<BFloat16> lhs, Matrix<BFloat16> rhs, Matrix<float> result, Write write,
              float factor) {
  makeResultRowMajor(lhs, rhs, result);
  if (onednn::multiply(lhs, rhs, result, write, factor))
    return;
  // Without oneDNN's bf16 matmul, small squares are widened.
  constexpr int64_t side = 128;
  alignas(64) float storage[2][side * side];
  for (int64_t first = 0; first < lhs.columns; first += side)
    for (int64_t top = 0; top < result.rows; top += side) {
      Matrix<float> left = copyDensely(lhs.getBlock(top, first, side, side), storage[0], factor);
      for (int64_t column = 0; column < result.columns; column += side)
        multiply(left, copyDensely(rhs.getBlock(first, column, side, side), storage[1]),
                 result.getBlock(top, column, side, side), first == 0 ? write : Write::Accumulate);
    }
}

/// oneDNN has no f64 matmul.
void multiply(Matrix<double> lhs, Matrix<double> rhs, Matrix<double> result, Write write) {
  if (write == Write::Overwrite)
    for (int64_t row = 0; row < result.rows; ++row)
      for (int64_t column = 0; column < result.columns; ++column)
        result.at(row, column) = 0;
  alignas(64) std::array<PanelRow, panelDepth> panel;
  for (int64_t first = 0; first < lhs.columns; first += panelDepth) {
    int64_t depth = std::min(panelDepth, lhs.columns - first);
    for (int64_t left = 0; left < result.columns; left += panelWidth) {
      int64_t width = std::min(panelWidth, result.columns - left);
      for (int64_t row = 0; row < depth; ++row)
        for (int64_t column = 0; column < panelWidth; ++column)
          panel[row][column] = column < width ? rhs.at(first + row, left + column) : 0;
      addPanelMatmul(lhs.sliceColumns(first, depth), panel.data(),
                     result.sliceColumns(left, width));
    }
  }
}

} // namespace autopar
