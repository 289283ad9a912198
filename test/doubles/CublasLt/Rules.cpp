#include "Rules.h"

#include <algorithm>
#include <limits>

namespace autopar::doubles::cublas {
namespace {

constexpr cublasStatus_t unsupported = CUBLAS_STATUS_NOT_SUPPORTED;

struct Types {
  cublasComputeType_t compute;
  cudaDataType scale, operands, result;
  bool operator==(const Types &) const = default;
};

/// The real floating-point rows of cublasLtMatmul's table.
constexpr Types legalTypes[] = {{CUBLAS_COMPUTE_16F, CUDA_R_16F, CUDA_R_16F, CUDA_R_16F},
                                {CUBLAS_COMPUTE_16F_PEDANTIC, CUDA_R_16F, CUDA_R_16F, CUDA_R_16F},
                                {CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_16F, CUDA_R_16F},
                                {CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_16F, CUDA_R_32F},
                                {CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_16BF, CUDA_R_16BF},
                                {CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_16BF, CUDA_R_32F},
                                {CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_32F, CUDA_R_32F},
                                {CUBLAS_COMPUTE_32F_FAST_16F, CUDA_R_32F, CUDA_R_32F, CUDA_R_32F},
                                {CUBLAS_COMPUTE_32F_FAST_16BF, CUDA_R_32F, CUDA_R_32F, CUDA_R_32F},
                                {CUBLAS_COMPUTE_32F_FAST_TF32, CUDA_R_32F, CUDA_R_32F, CUDA_R_32F},
                                {CUBLAS_COMPUTE_64F, CUDA_R_64F, CUDA_R_64F, CUDA_R_64F},
                                {CUBLAS_COMPUTE_64F_PEDANTIC, CUDA_R_64F, CUDA_R_64F, CUDA_R_64F}};

Matrix describeMatrix(const std::string &name, const Layout &layout, int32_t operation) {
  require(operation == CUBLAS_OP_N || operation == CUBLAS_OP_T || operation == CUBLAS_OP_C,
          name + " has an unknown operation");
  require(layout.order == CUBLASLT_ORDER_COL || layout.order == CUBLASLT_ORDER_ROW,
          name + " is in an order for integers", unsupported);
  require(layout.rows > 0 && layout.columns > 0, name + " is empty");
  require(std::max({layout.rows, layout.columns, static_cast<uint64_t>(layout.leading)}) <=
              std::numeric_limits<int32_t>::max(),
          name + " has a size or a leading dimension that is negative or not an int32_t",
          unsupported);
  require(layout.batchStride >= 0, name + " has a negative batch stride", unsupported);
  Matrix matrix = {static_cast<cudaDataType>(layout.type),
                   static_cast<int64_t>(layout.rows),
                   static_cast<int64_t>(layout.columns),
                   1,
                   layout.leading,
                   layout.batchStride};
  bool isByRows = layout.order == CUBLASLT_ORDER_ROW;
  require(layout.leading >= (isByRows ? matrix.columns : matrix.rows),
          name + "'s leading dimension is too small");
  if (isByRows != (operation != CUBLAS_OP_N))
    std::swap(matrix.rowStride, matrix.columnStride);
  if (operation != CUBLAS_OP_N)
    std::swap(matrix.rows, matrix.columns);
  return matrix;
}

/// Whether two matrices of the batch share an element. They may be interleaved, as heads are.
bool overlapsItself(const Layout &layout) {
  bool isByRows = layout.order == CUBLASLT_ORDER_ROW;
  auto length = static_cast<int64_t>(isByRows ? layout.columns : layout.rows);
  auto lines = static_cast<int64_t>(isByRows ? layout.rows : layout.columns);
  for (int64_t apart = 1; apart < layout.batch; ++apart) {
    int64_t line = apart * layout.batchStride / layout.leading;
    int64_t offset = apart * layout.batchStride % layout.leading;
    if ((line < lines && offset < length) || (line + 1 < lines && offset + length > layout.leading))
      return true;
  }
  return false;
}

Matrix describeBias(const Operation &operation, const Layout &d, const Multiplication &work) {
  bool sumsA = operation.epilogue == CUBLASLT_EPILOGUE_BGRADA;
  bool sumsB = operation.epilogue == CUBLASLT_EPILOGUE_BGRADB;
  if (!(operation.epilogue & CUBLASLT_EPILOGUE_BIAS) && !sumsA && !sumsB) {
    require(!operation.bias, "there is a bias pointer, but no bias epilogue");
    return {};
  }
  require(d.order == CUBLASLT_ORDER_COL, "a bias epilogue needs D by columns", unsupported);
  require(operation.biasType == -1 || static_cast<uint32_t>(operation.biasType) == d.type,
          "the bias does not have D's type", unsupported);
  require(operation.bias, "the bias pointer is not set; the heuristic needs it too");
  require(reinterpret_cast<uintptr_t>(operation.bias) % getElementBytes(work.d.type) == 0,
          "the bias is not aligned to its type");
  require(operation.biasBatchStride == 0 || operation.biasBatchStride >= work.d.rows,
          "the biases of the batch overlap");
  if (!sumsA && !sumsB)
    return {work.d.type, work.d.rows, work.d.columns, 1, 0, operation.biasBatchStride};
  require(sumsA ? operation.transposeA == CUBLAS_OP_N : operation.transposeB == CUBLAS_OP_T,
          "a bias's gradient needs A as it is, or B transposed", unsupported);
  return {work.d.type, sumsA ? work.d.rows : work.d.columns, 1, 1, 0, 0};
}

Matrix describeAuxiliary(const Operation &operation, const Multiplication &work) {
  constexpr uint32_t known[] = {CUBLASLT_EPILOGUE_GELU,     CUBLASLT_EPILOGUE_GELU_BIAS,
                                CUBLASLT_EPILOGUE_GELU_AUX, CUBLASLT_EPILOGUE_GELU_AUX_BIAS,
                                CUBLASLT_EPILOGUE_DGELU,    CUBLASLT_EPILOGUE_BGRADA,
                                CUBLASLT_EPILOGUE_BGRADB};
  require(work.epilogue == CUBLASLT_EPILOGUE_DEFAULT || work.epilogue == CUBLASLT_EPILOGUE_BIAS ||
              (std::ranges::count(known, work.epilogue) > 0 && work.batch == 1),
          "the double does not know this epilogue", unsupported);
  if (!(work.epilogue & (CUBLASLT_EPILOGUE_GELU_AUX ^ CUBLASLT_EPILOGUE_GELU))) {
    require(!operation.auxiliary,
            "there is an auxiliary pointer, but the epilogue has no use for it");
    return {};
  }
  require(operation.auxiliary, "the auxiliary pointer is not set; the heuristic needs it too");
  require(operation.auxiliaryLeading % 8 == 0 && operation.auxiliaryLeading >= work.d.rows,
          "the auxiliary matrix's leading dimension is too small, or no multiple of 8");
  return {work.d.type, work.d.rows, work.d.columns, 1, operation.auxiliaryLeading, 0};
}

} // namespace

Multiplication describe(const Operation &operation, const Layout &a, const Layout &b,
                        const Layout &c, const Layout &d) {
  Multiplication work = {static_cast<cublasComputeType_t>(operation.computeType),
                         d.batch,
                         describeMatrix("A", a, operation.transposeA),
                         describeMatrix("B", b, operation.transposeB),
                         describeMatrix("C", c, CUBLAS_OP_N),
                         describeMatrix("D", d, CUBLAS_OP_N)};
  require(a.type == b.type && c.type == d.type, "A and B, or C and D, differ in type", unsupported);
  Types types = {work.computeType == CUBLAS_COMPUTE_32F_PEDANTIC ? CUBLAS_COMPUTE_32F
                                                                 : work.computeType,
                 static_cast<cudaDataType>(operation.scaleType), work.a.type, work.d.type};
  require(std::ranges::count(legalTypes, types) > 0,
          "the compute, scale, operand and result types do not go together", unsupported);
  require(operation.pointerMode == CUBLASLT_POINTER_MODE_HOST,
          "the double takes alpha and beta only from the host", unsupported);

  require(c.order == d.order && c.rows == d.rows && c.columns == d.columns,
          "C and D differ in order or shape");
  require(work.a.rows == work.d.rows && work.b.columns == work.d.columns &&
              work.a.columns == work.b.rows,
          "the shapes of op(A), op(B) and D do not fit");
  require(a.batch == d.batch && b.batch == d.batch && c.batch == d.batch && d.batch > 0,
          "the batch counts differ or are not positive");
  // Most kernels put the batch on the grid's third dimension.
  require(d.batch <= 65535, "the batch count exceeds 65535", unsupported);
  require(!overlapsItself(d), "the matrices of D's batch overlap");
  work.epilogue = operation.epilogue;
  work.auxiliary = describeAuxiliary(operation, work);
  work.bias = describeBias(operation, d, work);
  return work;
}

} // namespace autopar::doubles::cublas
