#ifndef AUTOPAR_TEST_DOUBLES_CUBLASLT_DESCRIPTORS_H
#define AUTOPAR_TEST_DOUBLES_CUBLASLT_DESCRIPTORS_H

#include <cublasLt.h>

#include <cstdint>
#include <functional>
#include <string>

namespace autopar::doubles::cublas {

/// Thrown for a use that cuBLASLt refuses, or under which it would be wrong.
struct Refusal {
  cublasStatus_t status;
  std::string message;
};

inline void require(bool holds, const std::string &message,
                    cublasStatus_t status = CUBLAS_STATUS_INVALID_VALUE) {
  if (!holds)
    throw Refusal{status, message};
}

/// Runs the body of one of the library's functions, unless a test injects its result. Reports what
/// it throws as a violation.
cublasStatus_t answer(const char *function, const std::function<void()> &body);

// Each lies in the memory of its opaque type. A member has the type and the default that cublasLt.h
// gives its attribute.

struct Layout {
  static constexpr uint32_t liveMark = 0x1a700001;
  uint32_t mark = liveMark;
  uint32_t type = 0;
  int32_t order = CUBLASLT_ORDER_COL, batch = 1;
  uint64_t rows = 0, columns = 0;
  int64_t leading = 0, batchStride = 0;
  /// `rows`, `columns` and `leading` are then the device's addresses of arrays of `batch` int32_t.
  bool isGrouped = false;
};

struct Operation {
  static constexpr uint32_t liveMark = 0x1a700002;
  uint32_t mark = liveMark;
  int32_t computeType = 0, scaleType = 0, pointerMode = CUBLASLT_POINTER_MODE_HOST;
  int32_t transposeA = CUBLAS_OP_N, transposeB = CUBLAS_OP_N, biasType = -1;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void *bias = nullptr;
  int64_t biasBatchStride = 0;
  const void *auxiliary = nullptr;
  int64_t auxiliaryLeading = 0;
};

struct Preference {
  static constexpr uint32_t liveMark = 0x1a700003;
  uint32_t mark = liveMark;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  uint64_t workspaceBytes = 0;
  /// Of A, B, C and D.
  uint32_t alignments[4] = {256, 256, 256, 256};
  /// Of a grouped matmul's k, m and n. The real library takes 8 bytes, though its header says 4.
  int64_t averages[3] = {};
};

template <typename Descriptor>
Descriptor &unwrap(const void *opaque) {
  auto *descriptor = static_cast<Descriptor *>(const_cast<void *>(opaque));
  require(descriptor && descriptor->mark == Descriptor::liveMark,
          "a handle, descriptor or algorithm is null, destroyed or of another kind");
  return *descriptor;
}

} // namespace autopar::doubles::cublas

#endif // AUTOPAR_TEST_DOUBLES_CUBLASLT_DESCRIPTORS_H
