#include "Multiply.h"

#include "autopar/Support/Half.h"

#include <algorithm>
#include <cmath>
#include <type_traits>
#include <vector>

namespace autopar::doubles::cublas {
namespace {

template <typename Function>
void withType(cudaDataType type, Function function) {
  switch (type) {
  case CUDA_R_16F:
    return function(Float16());
  case CUDA_R_16BF:
    return function(BFloat16());
  case CUDA_R_32F:
    return function(float());
  default:
    return function(double());
  }
}

template <typename To, typename From>
To convert(From value) {
  if constexpr (std::is_class_v<To> || std::is_class_v<From>)
    return To(static_cast<float>(value));
  else
    return static_cast<To>(value);
}

/// One matrix of the batch, dense and column by column.
template <typename Real>
std::vector<Real> load(const Matrix &matrix, int64_t index) {
  std::vector<Real> dense(matrix.rows * matrix.columns);
  withType(matrix.type, [&]<typename Element>(Element) {
    const Element *first = static_cast<const Element *>(matrix.data) + index * matrix.batchStride;
    for (int64_t j = 0; j < matrix.columns; ++j)
      for (int64_t i = 0; i < matrix.rows; ++i)
        dense[j * matrix.rows + i] =
            convert<Real>(first[i * matrix.rowStride + j * matrix.columnStride]);
  });
  return dense;
}

template <typename Real>
void store(const std::vector<Real> &dense, const Matrix &matrix, int64_t index) {
  withType(matrix.type, [&]<typename Element>(Element) {
    Element *first =
        static_cast<Element *>(const_cast<void *>(matrix.data)) + index * matrix.batchStride;
    for (int64_t j = 0; j < matrix.columns; ++j)
      for (int64_t i = 0; i < matrix.rows; ++i)
        first[i * matrix.rowStride + j * matrix.columnStride] =
            convert<Element>(dense[j * matrix.rows + i]);
  });
}

template <typename Real>
void roundTo(cudaDataType type, std::vector<Real> &values) {
  withType(type, [&]<typename Element>(Element) {
    for (Real &value : values)
      value = convert<Real>(convert<Element>(value));
  });
}

template <typename Real>
void roundOperand(cublasComputeType_t type, std::vector<Real> &values) {
  if (type == CUBLAS_COMPUTE_32F_FAST_16F)
    roundTo(CUDA_R_16F, values);
  if (type == CUBLAS_COMPUTE_32F_FAST_16BF)
    roundTo(CUDA_R_16BF, values);
  if (type != CUBLAS_COMPUTE_32F_FAST_TF32)
    return;
  // TF32 keeps 10 bits of the fraction; ties go away from zero.
  for (Real &value : values)
    if (value == value)
      value = std::bit_cast<float>((std::bit_cast<uint32_t>(static_cast<float>(value)) + 0x1000U) &
                                   ~0x1fffU);
}

template <typename Real>
void addScaled(Real *__restrict sum, const Real *__restrict values, Real factor, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    sum[i] += values[i] * factor;
}

template <typename Real>
void applyEpilogue(const Multiplication &work, const std::vector<Real> &a,
                   const std::vector<Real> &b, std::vector<Real> &sum) {
  auto getGate = [](Real x) {
    return std::tanh(Real(0.7978845608) * (x + Real(0.044715) * x * x * x));
  };
  int64_t k = work.a.columns;
  if (work.epilogue & CUBLASLT_EPILOGUE_GELU) {
    if (work.auxiliary.rows > 0)
      store(sum, work.auxiliary, 0);
    for (Real &x : sum)
      x *= (1 + getGate(x)) / 2;
  } else if (work.epilogue == CUBLASLT_EPILOGUE_DGELU) {
    for (Real *value = sum.data(); Real x : load<Real>(work.auxiliary, 0)) {
      Real gate = getGate(x), slope = Real(0.7978845608) + Real(0.1070322243) * x * x;
      *value++ *= (1 + gate + x * (1 - gate * gate) * slope) / 2;
    }
  } else if (work.epilogue & (CUBLASLT_EPILOGUE_BGRADA | CUBLASLT_EPILOGUE_BGRADB)) {
    int64_t size = work.bias.rows;
    std::vector<Real> sums(size);
    for (int64_t i = 0; i < size; ++i)
      for (int64_t p = 0; p < k; ++p)
        sums[i] += work.epilogue == CUBLASLT_EPILOGUE_BGRADA ? a[p * size + i] : b[i * k + p];
    store(sums, work.bias, 0);
  }
}

template <typename Real>
void multiplyOne(const Multiplication &work, int64_t index) {
  int64_t m = work.d.rows, n = work.d.columns, k = work.a.columns;
  std::vector<Real> a = load<Real>(work.a, index), b = load<Real>(work.b, index);
  roundOperand(work.computeType, a);
  roundOperand(work.computeType, b);

  bool sumsInHalf =
      work.computeType == CUBLAS_COMPUTE_16F || work.computeType == CUBLAS_COMPUTE_16F_PEDANTIC;
  int64_t step = sumsInHalf ? 1 : (k + work.parts - 1) / work.parts;
  std::vector<Real> sum(m * n);
  for (int64_t begin = 0; begin < k; begin += step) {
    if (begin > 0)
      roundTo(work.d.type, sum);
    for (int64_t j = 0; j < n; ++j)
      for (int64_t p = begin, end = std::min(k, begin + step); p < end; ++p)
        addScaled(&sum[j * m], &a[p * m], b[j * k + p], m);
  }

  for (Real &value : sum)
    value *= static_cast<Real>(work.alpha);
  // With a beta of 0, c is not read, so it may hold NaN.
  if (work.beta != 0)
    addScaled(sum.data(), load<Real>(work.c, index).data(), static_cast<Real>(work.beta), m * n);
  if (work.epilogue & CUBLASLT_EPILOGUE_BIAS)
    addScaled(sum.data(), load<Real>(work.bias, index).data(), Real(1), m * n);
  applyEpilogue(work, a, b, sum);
  store(sum, work.d, index);
}

} // namespace

int64_t getElementBytes(cudaDataType type) {
  if (type == CUDA_R_16F || type == CUDA_R_16BF)
    return 2;
  return type == CUDA_R_32F ? 4 : type == CUDA_R_64F ? 8 : 0;
}

int64_t Matrix::getBytes(int64_t batch) const {
  int64_t last = (batch - 1) * batchStride + (rows - 1) * rowStride + (columns - 1) * columnStride;
  return (last + 1) * getElementBytes(type);
}

void multiply(const Multiplication &work) {
  for (int64_t index = 0; index < work.batch; ++index) {
    if (work.d.type == CUDA_R_64F)
      multiplyOne<double>(work, index);
    else
      multiplyOne<float>(work, index);
  }
}

} // namespace autopar::doubles::cublas
