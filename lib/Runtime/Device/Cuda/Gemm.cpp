#include "Gemm.h"

#include "CublasLt.h"
#include "autopar/Core/Executable.h"
#include "autopar/Executable/GroupedMatmulCall.h"
#include "autopar/Support/Error.h"

#include <map>

namespace autopar::cuda {

const CublasLt &getCublasLt() {
  static const CublasLt &library = *new CublasLt();
  return library;
}

cublasLtMatrixLayout_t CublasLt::createGroupedLayout(cudaDataType type, int groups,
                                                     const void *rows, const void *columns,
                                                     const void *leading) const {
  constexpr const char *name = "cublasLtGroupedMatrixLayoutCreate";
  using Create = cublasStatus_t(cublasLtMatrixLayout_t *, cudaDataType, int, const void *,
                                const void *, const void *);
  cublasLtMatrixLayout_t layout = nullptr;
  Checked<Create, failInCublas>(library, name, name)(&layout, type, groups, rows, columns, leading);
  return layout;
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

Owned<cublasLtMatrixLayout_t> createLayout(const Gemm &gemm, GroupedMatmulCall::Address which) {
  using enum GroupedMatmulCall::Size;
  const Gemm::Matrix &matrix = *std::array{&gemm.a, &gemm.b, &gemm.d}[which];
  cudaDataType type = getType(which == GroupedMatmulCall::D ? gemm.resultType : gemm.operandType);
  if (gemm.table != nullptr) {
    auto [rows, columns, leading] = std::array{
        std::array{M, K, LeadingA}, std::array{K, N, LeadingB}, std::array{M, N, LeadingD}}[which];
    if (matrix.isTransposed)
      std::swap(rows, columns);
    auto find = [&](GroupedMatmulCall::Size array) {
      return gemm.table + GroupedMatmulCall::getOffset(array, gemm.batch);
    };
    return {getCublasLt().createGroupedLayout(type, gemm.batch, find(rows), find(columns),
                                              find(leading)),
            getCublasLt().cublasLtMatrixLayoutDestroy.unchecked};
  }
  cublasLtMatrixLayout_t layout = nullptr;
  getCublasLt().cublasLtMatrixLayoutCreate(&layout, type, matrix.rows, matrix.columns,
                                           matrix.leading);
  Owned<cublasLtMatrixLayout_t> owner(layout, getCublasLt().cublasLtMatrixLayoutDestroy.unchecked);
  if (gemm.batch > 1) {
    set<int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, gemm.batch);
    set<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batchStride);
  }
  return owner;
}

void setAddresses(cublasLtMatmulDesc_t operation, const GemmAddresses &at) {
  if (at.bias != nullptr)
    set<const void *>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, at.bias);
  if (at.auxiliary != nullptr)
    set<const void *>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, at.auxiliary);
}

/// `at` has the addresses of the epilogue, and none if there is to be no epilogue.
Owned<cublasLtMatmulDesc_t> createOperation(const Gemm &gemm, const GemmAddresses &at) {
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
  if (gemm.epilogue != 0 || at.bias != nullptr)
    set<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
                  gemm.epilogue != 0 ? gemm.epilogue : CUBLASLT_EPILOGUE_BIAS);
  if (at.auxiliary != nullptr)
    set<int64_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, gemm.d.leading);
  setAddresses(operation, at);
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
  if (gemm.table != nullptr) {
    // CUBLASLT_MATMUL_PREF_GROUPED_AVERAGE_REDUCTION_DIM, and then D's average rows and columns.
    // The header gives them 32 bits, but the library takes only 64.
    int key = 13;
    for (int64_t average :
         {gemm.a.isTransposed ? gemm.a.rows : gemm.a.columns, gemm.d.rows, gemm.d.columns})
      set<int64_t>(preference, static_cast<cublasLtMatmulPreferenceAttributes_t>(key++), average);
  }
  return owner;
}

class PreparedGemm {
public:
  /// The heuristic reads only the alignments of the epilogue's addresses.
  PreparedGemm(cublasLtHandle_t handle, const Gemm &gemm, const GemmAddresses &at)
      : handle(handle), gemm(gemm), a(createLayout(gemm, GroupedMatmulCall::A)),
        b(createLayout(gemm, GroupedMatmulCall::B)), d(createLayout(gemm, GroupedMatmulCall::D)) {
    // Not every type and alignment has a kernel with the epilogue.
    hasEpilogue = (at.bias != nullptr || gemm.epilogue != 0) && choose(at);
    if (!hasEpilogue && gemm.epilogue == 0 && !choose({}))
      throw Error("cuBLASLt has no algorithm for a " +
                  std::string(gemm.table != nullptr ? "grouped " : "") + "matmul of " +
                  std::string(getName(gemm.operandType)) + " with a result of " +
                  std::to_string(gemm.d.columns) + " x " + std::to_string(gemm.d.rows) +
                  " elements");
  }

  bool isSupported() const { return hasEpilogue || gemm.epilogue == 0; }

  void enqueue(const Gpu &gpu, const GemmAddresses &at) const {
    bool spreadsBias = at.bias != nullptr && !hasEpilogue;
    if (spreadsBias)
      spreadBias(gpu, at);
    bool accumulates = gemm.accumulates || spreadsBias;
    if (hasEpilogue)
      setAddresses(operation.get(), at);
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
  bool choose(const GemmAddresses &at) {
    operation = createOperation(gemm, at);
    const auto &getHeuristic = getCublasLt().cublasLtMatmulAlgoGetHeuristic;
    int count = 0;
    cublasStatus_t status =
        getHeuristic.unchecked(handle, operation.get(), a.get(), b.get(), d.get(), d.get(),
                               createPreference(gemm).get(), 1, &choice, &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED ||
        (status == CUBLAS_STATUS_INVALID_VALUE && gemm.epilogue != 0))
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
      state->preparedGemms.try_emplace(gemm, state->handle.get(), gemm, addresses).first->second;
  if (!prepared.isSupported())
    return nullptr;
  return [&gpu = state->gpu, &prepared, addresses] { prepared.enqueue(gpu, addresses); };
}

void Gemms::run(const Gemm &gemm, const GemmAddresses &addresses) {
  PreparedGemm(state->handle.get(), gemm, addresses).enqueue(state->gpu, addresses);
}

uint32_t getAlignment(const std::byte *address, int64_t strideBytes) {
  uint64_t bits = toDevice(address) | strideBytes | 256;
  return bits & -bits;
}

} // namespace autopar::cuda
