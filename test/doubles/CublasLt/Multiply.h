#ifndef AUTOPAR_TEST_DOUBLES_CUBLASLT_MULTIPLY_H
#define AUTOPAR_TEST_DOUBLES_CUBLASLT_MULTIPLY_H

#include <cublasLt.h>

#include <cstdint>

namespace autopar::doubles::cublas {

/// A batch of matrices, with any transposition folded into the strides.
struct Matrix {
  cudaDataType type = CUDA_R_32F;
  int64_t rows = 0, columns = 0;
  int64_t rowStride = 0, columnStride = 0, batchStride = 0;
  const void *data = nullptr;

  /// From the first element to the end of the last.
  int64_t getBytes(int64_t batch) const;
};

/// d = alpha * a . b + beta * c + bias, and then the epilogue.
struct Multiplication {
  cublasComputeType_t computeType = CUBLAS_COMPUTE_32F;
  int64_t batch = 1;
  Matrix a, b, c, d;
  /// Each has no rows if there is none. A bias's gradient is one column.
  Matrix bias, auxiliary;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  double alpha = 1, beta = 0;
  /// The sum is cut into this many parts, which are added in the type of `d`.
  int parts = 1;
};

/// 0 for a type that the double does not know.
int64_t getElementBytes(cudaDataType type);

/// Computes with no more precision than the compute type and the parts promise.
void multiply(const Multiplication &work);

} // namespace autopar::doubles::cublas

#endif // AUTOPAR_TEST_DOUBLES_CUBLASLT_MULTIPLY_H
