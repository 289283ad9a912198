#include "Gemm.h"

#include "CublasLt.h"
#include "autopar/Core/Executable.h"
#include "autopar/Support/Error.h"

#include <map>

namespace autopar::cuda {

const CublasLt &getCublasLt() {
  static const CublasLt &library = *new CublasLt();
  return library;
}

void failInCublas(cublasStatus_t status, const char *call) {
  throw Error(std::string(call) + " failed: " + getCublasLt().getStatusName(status));
}

namespace {

template <typename Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

/// The library checks each value's size, so its type must be the documented one.
template <typename T>
void set(cublasLtMatmulDesc_t target, cublasLtMatmulDescAttributes_t key, T value) {
  getCublasLt().cublasLtMatmulDescSetAttribute(target, key, &value, sizeof(T));
}
template <typename T>
void set(cublasLtMatrixLayout_t target, cublasLtMatrixLayoutAttribute_t key, T value) {
  getCublasLt().cublasLtMatrixLayoutSetAttribute(target, key, &value, sizeof(T));
}
template <typename T>
void set(cublasLtMatmulPreference_t target, cublasLtMatmulPreferenceAttributes_t key, T value) {
  getCublasLt().cublasLtMatmulPreferenceSetAttribute(target, key, &value, sizeof(T));
}

cudaDataType getType(proto::DType dtype) {
  if (dtype == proto::F64 || dtype == proto::F32)
    return dtype == proto::F64 ? CUDA_R_64F : CUDA_R_32F;
  return dtype == proto::F16 ? CUDA_R_16F : CUDA_R_16BF;
}

Owned<cublasLtMatrixLayout_t> createLayout(const Gemm::Matrix &matrix, proto::DType dtype,
                                           int32_t batch) {
  cublasLtMatrixLayout_t layout = nullptr;
  getCublasLt().cublasLtMatrixLayoutCreate(&layout, getType(dtype), matrix.rows, matrix.columns,
                                           matrix.leading);
  Owned<cublasLtMatrixLayout_t> owner(layout, getCublasLt().cublasLtMatrixLayoutDestroy.unchecked);
  if (batch > 1) {
    set<int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch);
    set<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batchStride);
  }
  return owner;
}

/// `bias` is null for no epilogue.
Owned<cublasLtMatmulDesc_t> createOperation(const Gemm &gemm, const std::byte *bias) {
  bool isDouble = gemm.operandType == proto::F64;
  cublasComputeType_t single = gemm.allowsTf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  cublasLtMatmulDesc_t operation = nullptr;
  getCublasLt().cublasLtMatmulDescCreate(&operation, isDouble ? CUBLAS_COMPUTE_64F : single,
                                         isDouble ? CUDA_R_64F : CUDA_R_32F);
  Owned<cublasLtMatmulDesc_t> owner(operation, getCublasLt().cublasLtMatmulDescDestroy.unchecked);
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA,
               gemm.a.isTransposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB,
               gemm.b.isTransposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (bias != nullptr) {
    set<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set<const void *>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }
  return owner;
}

Owned<cublasLtMatmulPreference_t> createPreference(const Gemm &gemm) {
  cublasLtMatmulPreference_t preference = nullptr;
  getCublasLt().cublasLtMatmulPreferenceCreate(&preference);
  Owned<cublasLtMatmulPreference_t> owner(preference,
                                          getCublasLt().cublasLtMatmulPreferenceDestroy.unchecked);
  set<uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, gemm.workspaceBytes);
  // The other schemes round the partial sums of a split k to the result's type.
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, gemm.a.alignment);
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, gemm.b.alignment);
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, gemm.d.alignment);
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, gemm.d.alignment);
  return owner;
}

class PreparedGemm {
public:
  /// The heuristic reads only the alignment of `bias`.
  PreparedGemm(cublasLtHandle_t handle, const Gemm &gemm, const std::byte *bias)
      : handle(handle), gemm(gemm), a(createLayout(gemm.a, gemm.operandType, gemm.batch)),
        b(createLayout(gemm.b, gemm.operandType, gemm.batch)),
        d(createLayout(gemm.d, gemm.resultType, gemm.batch)) {
    // Not every type and alignment has a kernel with the epilogue.
    hasEpilogue = bias != nullptr && choose(bias);
    if (!hasEpilogue && !choose(nullptr))
      throw Error("cuBLASLt has no algorithm for a matmul of " +
                  std::string(getName(gemm.operandType)) + " with a result of " +
                  std::to_string(gemm.d.columns) + " x " + std::to_string(gemm.d.rows) +
                  " elements");
  }

  void enqueue(const Gpu &gpu, const GemmAddresses &at) const {
    bool spreadsBias = at.bias != nullptr && !hasEpilogue;
    if (spreadsBias)
      spreadBias(gpu, at);
    bool accumulates = gemm.accumulates || spreadsBias;
    if (hasEpilogue)
      set<const void *>(operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, at.bias);
    static constexpr double doubles[] = {0, 1};
    static constexpr float floats[] = {0, 1};
    auto getScale = [&](int value) -> const void * {
      if (gemm.operandType == proto::F64)
        return &doubles[value];
      return &floats[value];
    };
    getCublasLt().cublasLtMatmul(handle, operation.get(), getScale(1), at.a, a.get(), at.b, b.get(),
                                 getScale(accumulates ? 1 : 0), at.d, d.get(), at.d, d.get(),
                                 &choice.algo, at.workspace, gemm.workspaceBytes, gpu.getStream());
  }

private:
  bool choose(const std::byte *bias) {
    operation = createOperation(gemm, bias);
    const auto &getHeuristic = getCublasLt().cublasLtMatmulAlgoGetHeuristic;
    int count = 0;
    cublasStatus_t status =
        getHeuristic.unchecked(handle, operation.get(), a.get(), b.get(), d.get(), d.get(),
                               createPreference(gemm).get(), 1, &choice, &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED)
      return false;
    getHeuristic.check(status);
    return count > 0 && choice.state == CUBLAS_STATUS_SUCCESS;
  }

  /// Writes the bias to every column of the result, twice as many with each copy.
  void spreadBias(const Gpu &gpu, const GemmAddresses &at) const {
    int64_t width = getByteWidth(gemm.resultType);
    int64_t bytes = gemm.d.rows * width, pitch = gemm.d.leading * width;
    gpu.copy(at.d, at.bias, bytes);
    for (int64_t done = 1; done < gemm.d.columns; done *= 2)
      gpu.copyRows(at.d + done * pitch, pitch, at.d, pitch, bytes,
                   std::min(done, gemm.d.columns - done));
  }

  cublasLtHandle_t handle;
  Gemm gemm;
  Owned<cublasLtMatrixLayout_t> a, b, d;
  Owned<cublasLtMatmulDesc_t> operation;
  cublasLtMatmulHeuristicResult_t choice{};
  bool hasEpilogue = false;
};

} // namespace

struct Gemms::State {
  const Gpu &gpu;
  Owned<cublasLtHandle_t> handle;
  std::map<Gemm, PreparedGemm> preparedGemms;
};

Gemms::Gemms(const Gpu &gpu) : state(new State{gpu}) {
  cublasLtHandle_t handle = nullptr;
  getCublasLt().cublasLtCreate(&handle);
  state->handle = gpu.own(handle, getCublasLt().cublasLtDestroy.unchecked);
}

Gemms::~Gemms() = default;

std::function<void()> Gemms::prepare(const Gemm &gemm, const GemmAddresses &addresses) {
  const PreparedGemm &prepared =
      state->preparedGemms.try_emplace(gemm, state->handle.get(), gemm, addresses.bias)
          .first->second;
  return [&gpu = state->gpu, &prepared, addresses] { prepared.enqueue(gpu, addresses); };
}

} // namespace autopar::cuda
