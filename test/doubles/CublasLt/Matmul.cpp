#include "Double.h"
#include "Groups.h"

#include "autopar/Support/Half.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace autopar::doubles::cublas {
namespace {

struct Handle {
  static constexpr uint32_t liveMark = 0x1a700004;
  uint32_t mark = liveMark;
  int device = getCurrentDevice();
};

/// The most demanding algorithm that a preference allows.
struct Algorithm {
  static constexpr uint32_t liveMark = 0x1a700005;
  uint32_t mark = liveMark;
  /// Of A, B, C, D, the bias and the auxiliary matrix.
  uint32_t alignments[6] = {};
  int parts = 1;
  uint64_t workspaceBytes = 0;
  /// Of the problem that it was chosen for.
  uint64_t fingerprint = 0;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

constexpr Matrix Multiplication::*matrices[] = {&Multiplication::a,    &Multiplication::b,
                                                &Multiplication::c,    &Multiplication::d,
                                                &Multiplication::bias, &Multiplication::auxiliary};
const char *const matrixNames[] = {"A", "B", "C", "D", "the bias", "the auxiliary matrix"};

void checkHandle(cublasLtHandle_t handle) {
  require(unwrap<Handle>(handle).device == getCurrentDevice(),
          "the handle was made for another device than the current one");
}

uint32_t getAlignment(const void *address) {
  return 1U << std::countr_zero(reinterpret_cast<uintptr_t>(address) | 256);
}

uint64_t getFingerprint(const Multiplication &work) {
  uint64_t hash = work.computeType + (uint64_t{work.epilogue} << 32);
  for (Matrix Multiplication::*member : matrices) {
    const Matrix &matrix = work.*member;
    for (int64_t value : {int64_t(matrix.type), matrix.rows, matrix.columns, matrix.rowStride,
                          matrix.columnStride, work.batch > 1 ? matrix.batchStride : -1})
      hash = hash * 0x100000001b3 + value;
  }
  return hash;
}

Algorithm choose(const Multiplication &work, const Preference &preference,
                 const Operation &operation) {
  Algorithm algorithm = {.fingerprint = getFingerprint(work)};
  for (int i = 0; i < 4; ++i) {
    algorithm.alignments[i] = preference.alignments[i];
    require(std::has_single_bit(preference.alignments[i]) &&
                preference.alignments[i] >= getElementBytes((work.*matrices[i]).type),
            std::string("no algorithm takes the alignment promised for ") + matrixNames[i],
            CUBLAS_STATUS_NOT_SUPPORTED);
  }
  algorithm.alignments[4] = getAlignment(operation.bias);
  algorithm.alignments[5] = getAlignment(operation.auxiliary);
  algorithm.workspaceBytes = preference.workspaceBytes;
  // Both of these schemes keep partial sums in the result's type, and need a workspace.
  uint32_t lossy = CUBLASLT_REDUCTION_SCHEME_INPLACE | CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE;
  if ((preference.reductions & lossy) && preference.workspaceBytes > 0)
    algorithm.parts = 16;
  return algorithm;
}

double readScale(const void *scale, int32_t type) {
  require(scale, "alpha or beta is null");
  if (type == CUDA_R_16F)
    return static_cast<float>(*static_cast<const Float16 *>(scale));
  return type == CUDA_R_32F ? *static_cast<const float *>(scale)
                            : *static_cast<const double *>(scale);
}

bool overlap(const void *a, size_t aBytes, const void *b, size_t bBytes) {
  auto first = reinterpret_cast<uintptr_t>(a), second = reinterpret_cast<uintptr_t>(b);
  return aBytes > 0 && bBytes > 0 && first < second + bBytes && second < first + aBytes;
}

void checkAddresses(const Multiplication &work, const Algorithm &algorithm, const void *workspace,
                    size_t workspaceBytes) {
  require(workspaceBytes >= algorithm.workspaceBytes,
          "the workspace is smaller than the algorithm needs");
  require(workspaceBytes == 0 || (workspace && getAlignment(workspace) == 256),
          "the workspace is null or not aligned to 256 bytes");
  for (int i = 0; i < 6; ++i) {
    const Matrix &matrix = work.*matrices[i];
    if (matrix.rows == 0 || (&matrix == &work.c && work.beta == 0 && !matrix.data))
      continue;
    std::string name = matrixNames[i];
    require(matrix.data, name + " is null");
    require(getAlignment(matrix.data) >= std::min(algorithm.alignments[i], 256U),
            name + " is less aligned than the heuristic was promised", CUBLAS_STATUS_NOT_SUPPORTED);
    size_t bytes = matrix.getBytes(work.batch);
    require(!overlap(matrix.data, bytes, workspace, workspaceBytes),
            name + " overlaps the workspace");
    if (&matrix == &work.c && matrix.data == work.d.data)
      require(matrix.columnStride == work.d.columnStride && matrix.rowStride == work.d.rowStride &&
                  matrix.batchStride == work.d.batchStride,
              "C and D are one matrix with two layouts");
    else if (&matrix != &work.d)
      require(!overlap(matrix.data, bytes, work.d.data, work.d.getBytes(work.batch)),
              name + " overlaps D");
  }
}

void run(Multiplication work, void *workspace, size_t workspaceBytes) {
  for (Matrix Multiplication::*member : matrices)
    if (Matrix &matrix = work.*member; matrix.data)
      matrix.data = translate(matrix.data, matrix.getBytes(work.batch));
  // Filling megabytes for each small matmul would take most of a test's time.
  if (workspaceBytes > 0) {
    std::byte *bytes = translate(workspace, workspaceBytes);
    size_t edge = std::min<size_t>(workspaceBytes, 1 << 16);
    std::memset(bytes, 0xff, edge);
    std::memset(bytes + workspaceBytes - edge, 0xff, edge);
  }
  multiply(work);
}

void runGroups(const Operation &operation, const Layouts &layouts, const Multiplication &all,
               const Algorithm &algorithm, void *workspace, size_t workspaceBytes) {
  for (int group = 0; group < layouts[0].batch; ++group) {
    try {
      if (std::optional<Multiplication> work = describeGroup(operation, layouts, all, group)) {
        checkAddresses(*work, algorithm, workspace, workspaceBytes);
        run(*work, workspace, workspaceBytes);
      }
    } catch (const Refusal &refusal) {
      throw Violation("group " + std::to_string(group) + ": " + refusal.message);
    }
  }
}

} // namespace

extern "C" {

/// By default, the first release with a grouped matmul for every GPU that has one.
size_t cublasLtGetVersion() {
  const char *chosen = std::getenv("AUTOPAR_DOUBLE_CUBLAS");
  return chosen ? std::stoul(chosen) : 130400;
}

const char *cublasLtGetStatusName(cublasStatus_t status) {
  switch (status) {
  case CUBLAS_STATUS_SUCCESS:
    return "CUBLAS_STATUS_SUCCESS";
  case CUBLAS_STATUS_NOT_INITIALIZED:
    return "CUBLAS_STATUS_NOT_INITIALIZED";
  case CUBLAS_STATUS_ALLOC_FAILED:
    return "CUBLAS_STATUS_ALLOC_FAILED";
  case CUBLAS_STATUS_INVALID_VALUE:
    return "CUBLAS_STATUS_INVALID_VALUE";
  case CUBLAS_STATUS_EXECUTION_FAILED:
    return "CUBLAS_STATUS_EXECUTION_FAILED";
  case CUBLAS_STATUS_NOT_SUPPORTED:
    return "CUBLAS_STATUS_NOT_SUPPORTED";
  default:
    return "CUBLAS_STATUS_INTERNAL_ERROR";
  }
}

const char *cublasLtGetStatusString(cublasStatus_t status) { return cublasLtGetStatusName(status); }

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
  return answer(__func__, [&] {
    require(getCurrentDevice() >= 0, "no context is current, so cuBLASLt would take GPU 0",
            CUBLAS_STATUS_NOT_INITIALIZED);
    *handle = reinterpret_cast<cublasLtHandle_t>(new Handle);
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return answer(__func__, [&] { delete &unwrap<Handle>(handle); });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t desc,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int requested,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int *count) {
  // So an injected success finds no algorithm.
  if (count)
    *count = 0;
  return answer(__func__, [&] {
    checkHandle(handle);
    require(requested > 0 && results && count, "there is no room for a result");
    const Operation &operation = unwrap<Operation>(desc);
    Multiplication work = describeOnHost(
        operation, {unwrap<Layout>(a), unwrap<Layout>(b), unwrap<Layout>(c), unwrap<Layout>(d)});
    Algorithm algorithm = choose(work, unwrap<Preference>(preference), operation);
    results[0] = {{}, algorithm.workspaceBytes, CUBLAS_STATUS_SUCCESS, 1};
    new (&results[0].algo) Algorithm(algorithm);
    *count = 1;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t desc, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t aLayout, const void *b,
                              cublasLtMatrixLayout_t bLayout, const void *beta, const void *c,
                              cublasLtMatrixLayout_t cLayout, void *d,
                              cublasLtMatrixLayout_t dLayout, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceBytes, cudaStream_t stream) {
  CUresult launch = CUDA_SUCCESS;
  cublasStatus_t status = answer(__func__, [&] {
    checkHandle(handle);
    const Operation &operation = unwrap<Operation>(desc);
    Layouts layouts{unwrap<Layout>(aLayout), unwrap<Layout>(bLayout), unwrap<Layout>(cLayout),
                    unwrap<Layout>(dLayout)};
    Multiplication work = describeOnHost(operation, layouts);
    Algorithm algorithm = algo ? unwrap<Algorithm>(algo)
                               : choose(work, {.workspaceBytes = workspaceBytes}, operation);
    require(algorithm.fingerprint == getFingerprint(work),
            "the algorithm was chosen for another problem", CUBLAS_STATUS_NOT_SUPPORTED);
    work.a.data = a;
    work.b.data = b;
    work.c.data = c;
    work.d.data = d;
    work.bias.data = operation.bias;
    work.auxiliary.data = operation.auxiliary;
    work.alpha = readScale(alpha, operation.scaleType);
    work.beta = readScale(beta, operation.scaleType);
    work.parts = algorithm.parts;
    if (layouts[0].isGrouped) {
      launch = enqueue(stream, {"a grouped cublasLtMatmul", [=] {
                                  runGroups(operation, layouts, work, algorithm, workspace,
                                            workspaceBytes);
                                  return true;
                                }});
      return;
    }
    checkAddresses(work, algorithm, workspace, workspaceBytes);
    launch = enqueue(stream, {"cublasLtMatmul", [=] {
                                run(work, workspace, workspaceBytes);
                                return true;
                              }});
  });
  return launch == CUDA_SUCCESS ? status : CUBLAS_STATUS_EXECUTION_FAILED;
}

} // extern "C"

} // namespace autopar::doubles::cublas
