#include "Descriptors.h"

#include "Double.h"

#include <cstring>

namespace autopar::doubles::cublas {
namespace {

using Field = std::span<std::byte>;

template <typename Value>
Field asField(Value &value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

Field findField(Layout &layout, int attribute) {
  switch (attribute) {
  case CUBLASLT_MATRIX_LAYOUT_TYPE:
    return asField(layout.type);
  case CUBLASLT_MATRIX_LAYOUT_ORDER:
    return asField(layout.order);
  case CUBLASLT_MATRIX_LAYOUT_ROWS:
    return asField(layout.rows);
  case CUBLASLT_MATRIX_LAYOUT_COLS:
    return asField(layout.columns);
  case CUBLASLT_MATRIX_LAYOUT_LD:
    return asField(layout.leading);
  case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT:
    return asField(layout.batch);
  case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET:
    return asField(layout.batchStride);
  default:
    return {};
  }
}

Field findField(Operation &operation, int attribute) {
  switch (attribute) {
  case CUBLASLT_MATMUL_DESC_COMPUTE_TYPE:
    return asField(operation.computeType);
  case CUBLASLT_MATMUL_DESC_SCALE_TYPE:
    return asField(operation.scaleType);
  case CUBLASLT_MATMUL_DESC_POINTER_MODE:
    return asField(operation.pointerMode);
  case CUBLASLT_MATMUL_DESC_TRANSA:
    return asField(operation.transposeA);
  case CUBLASLT_MATMUL_DESC_TRANSB:
    return asField(operation.transposeB);
  case CUBLASLT_MATMUL_DESC_EPILOGUE:
    return asField(operation.epilogue);
  case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
    return asField(operation.bias);
  case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER:
    return asField(operation.auxiliary);
  case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD:
    return asField(operation.auxiliaryLeading);
  case CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE:
    return asField(operation.biasBatchStride);
  case CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE:
    return asField(operation.biasType);
  default:
    return {};
  }
}

Field findField(Preference &preference, int attribute) {
  // CUBLASLT_MATMUL_PREF_GROUPED_AVERAGE_REDUCTION_DIM and the two after it.
  if (attribute >= 13 && attribute <= 15)
    return asField(preference.averages[attribute - 13]);
  switch (attribute) {
  case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
    return asField(preference.workspaceBytes);
  case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
    return asField(preference.reductions);
  case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
  case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
  case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
  case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
    return asField(preference.alignments[attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES]);
  default:
    return {};
  }
}

template <typename Descriptor>
cublasStatus_t set(const char *function, void *opaque, int attribute, const void *value,
                   size_t bytes) {
  return answer(function, [&] {
    Field field = findField(unwrap<Descriptor>(opaque), attribute);
    std::string name = "attribute " + std::to_string(attribute);
    require(!field.empty(), "the double does not know " + name, CUBLAS_STATUS_NOT_SUPPORTED);
    require(value && bytes == field.size(),
            name + " takes " + std::to_string(field.size()) + " bytes");
    std::memcpy(field.data(), value, bytes);
  });
}

template <typename Descriptor, typename Opaque>
cublasStatus_t place(const char *function, Opaque *opaque, size_t bytes, Descriptor descriptor) {
  static_assert(sizeof(Descriptor) <= sizeof(Opaque));
  return answer(function, [&] {
    require(opaque && bytes >= sizeof(Opaque), "there is no room", CUBLAS_STATUS_ALLOC_FAILED);
    new (opaque) Descriptor(descriptor);
  });
}

template <typename Descriptor, typename Opaque>
cublasStatus_t create(const char *function, Opaque **result, Descriptor descriptor) {
  return answer(function, [&] {
    require(result, "the result's pointer is null");
    *result = new Opaque;
    new (*result) Descriptor(descriptor);
  });
}

template <typename Descriptor, typename Opaque>
cublasStatus_t destroy(const char *function, Opaque *opaque) {
  return answer(function, [&] {
    if (opaque)
      *static_cast<volatile uint32_t *>(&unwrap<Descriptor>(opaque).mark) = 0;
    delete opaque;
  });
}

Layout makeLayout(cudaDataType type, uint64_t rows, uint64_t columns, int64_t leading) {
  return {.type = type, .rows = rows, .columns = columns, .leading = leading};
}

Operation makeOperation(cublasComputeType_t computeType, cudaDataType scaleType) {
  return {.computeType = static_cast<int32_t>(computeType),
          .scaleType = static_cast<int32_t>(scaleType)};
}

} // namespace

cublasStatus_t answer(const char *function, const std::function<void()> &body) {
  if (std::optional<int> injected = noteCall(function))
    return static_cast<cublasStatus_t>(*injected);
  try {
    body();
    return CUBLAS_STATUS_SUCCESS;
  } catch (const Refusal &refusal) {
    report(function + (": " + refusal.message));
    return refusal.status;
  } catch (const Violation &violation) {
    report(function + (": " + std::string(violation.what())));
    return CUBLAS_STATUS_EXECUTION_FAILED;
  }
}

extern "C" {

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld) {
  return create(__func__, layout, makeLayout(type, rows, cols, ld));
}
cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t layout, size_t size,
                                                 cudaDataType type, uint64_t rows, uint64_t cols,
                                                 int64_t ld) {
  return place(__func__, layout, size, makeLayout(type, rows, cols, ld));
}
[[gnu::visibility("default")]] cublasStatus_t
cublasLtGroupedMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type, int groups,
                                  const void *rows, const void *cols, const void *ld) {
  Layout grouped = makeLayout(type, reinterpret_cast<uintptr_t>(rows),
                              reinterpret_cast<uintptr_t>(cols), reinterpret_cast<intptr_t>(ld));
  grouped.batch = groups;
  grouped.isGrouped = true;
  return create(__func__, layout, grouped);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return destroy<Layout>(__func__, layout);
}
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void *value, size_t bytes) {
  return set<Layout>(__func__, layout, attribute, value, bytes);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *operation,
                                        cublasComputeType_t computeType, cudaDataType scaleType) {
  return create(__func__, operation, makeOperation(computeType, scaleType));
}
cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t operation, size_t size,
                                               cublasComputeType_t computeType,
                                               cudaDataType scaleType) {
  return place(__func__, operation, size, makeOperation(computeType, scaleType));
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return destroy<Operation>(__func__, operation);
}
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void *value, size_t bytes) {
  return set<Operation>(__func__, operation, attribute, value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference) {
  return create(__func__, preference, Preference());
}
cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t preference,
                                                     size_t size) {
  return place(__func__, preference, size, Preference());
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy<Preference>(__func__, preference);
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void *value, size_t bytes) {
  return set<Preference>(__func__, preference, attribute, value, bytes);
}

} // extern "C"

} // namespace autopar::doubles::cublas
