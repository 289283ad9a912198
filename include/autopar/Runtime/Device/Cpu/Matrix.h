#ifndef AUTOPAR_RUNTIME_DEVICE_CPU_MATRIX_H
#define AUTOPAR_RUNTIME_DEVICE_CPU_MATRIX_H

#include "autopar/Runtime/Device/Cpu/Vectorize.h"
#include "autopar/Support/Half.h"

#include <algorithm>
#include <type_traits>

namespace autopar {

/// The type in which values of type T are computed.
template <typename T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

/// Borrowed elements. Strides count elements.
template <typename T>
struct Matrix {
  T *data = nullptr;
  int64_t rows = 0, columns = 0;
  int64_t rowStride = 0, columnStride = 1;

  static Matrix dense(void *data, int64_t rows, int64_t columns) {
    return {static_cast<T *>(data), rows, columns, columns, 1};
  }

  T *getRow(int64_t row) const { return data + row * rowStride; }
  T &at(int64_t row, int64_t column) const { return getRow(row)[column * columnStride]; }
  Matrix transposed() const { return {data, columns, rows, columnStride, rowStride}; }
  Matrix sliceRows(int64_t first, int64_t count) const {
    return {getRow(first), count, columns, rowStride, columnStride};
  }
  Matrix sliceColumns(int64_t first, int64_t count) const {
    return {data + first * columnStride, rows, count, rowStride, columnStride};
  }
  /// At most `height` x `width` elements.
  Matrix getBlock(int64_t top, int64_t left, int64_t height, int64_t width) const {
    return sliceRows(top, std::min(height, rows - top))
        .sliceColumns(left, std::min(width, columns - left));
  }
  /// Each row is contiguous and ends before the next begins. If a matrix is not, a matmul needs
  /// its transpose to be.
  bool isRowMajor() const {
    return (columnStride == 1 || columns == 1) && (rowStride >= columns || rows == 1);
  }
};

/// target = factor * source, for two matrices of one shape whose rows are contiguous.
template <typename From, typename To>
void convertRows(const Matrix<From> &source, const Matrix<To> &target, Wide<From> factor = 1) {
  if constexpr (std::is_same_v<From, To>)
    if (factor == 1) {
      for (int64_t row = 0; row < source.rows; ++row)
        std::copy_n(source.getRow(row), source.columns, target.getRow(row));
      return;
    }
  vectorize([=] {
    for (int64_t row = 0; row < source.rows; ++row) {
      const From *from = source.getRow(row);
      To *to = target.getRow(row);
#pragma omp simd
      for (int64_t column = 0; column < source.columns; ++column)
        to[column] = static_cast<To>(static_cast<Wide<From>>(from[column]) * factor);
    }
  });
}

/// A dense copy of `factor * source` at `storage`, which keeps the order of the elements.
template <typename From, typename To>
Matrix<To> copyDensely(const Matrix<From> &source, To *storage, Wide<From> factor = 1) {
  bool isRowMajor = source.isRowMajor();
  Matrix<From> stored = isRowMajor ? source : source.transposed();
  auto copy = Matrix<To>::dense(storage, stored.rows, stored.columns);
  convertRows(stored, copy, factor);
  return isRowMajor ? copy : copy.transposed();
}

/// Throws Error if the library behind the f32 matmul is not installed.
void loadMatmulLibrary();

enum class Write : uint8_t { Overwrite, Accumulate };

/// result = lhs . rhs, or result += lhs . rhs, on the calling thread alone. No element of the
/// operands has more than `digits` significant bits.
void multiply(Matrix<float> lhs, Matrix<float> rhs, Matrix<float> result, Write write,
              int digits = 24);
/// The product is first multiplied by `factor`. It is fast only if multipliesBf16().
void multiply(Matrix<BFloat16> lhs, Matrix<BFloat16> rhs, Matrix<float> result, Write write,
              float factor = 1);
void multiply(Matrix<double> lhs, Matrix<double> rhs, Matrix<double> result, Write write);

} // namespace autopar

#endif // AUTOPAR_RUNTIME_DEVICE_CPU_MATRIX_H
