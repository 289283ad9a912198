#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_GEMM_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_GEMM_H

#include "Gpu.h"
#include "autopar/Runtime/Device/Device.h"
#include "autopar/executable.pb.h"

#include <compare>
#include <vector>

namespace autopar::cuda {

/// One call of cuBLASLt, in its terms: d = op(a) * op(b) + bias, or that added to d, with matrices
/// stored by columns, and one element of the bias for each row. It holds all that the choice of
/// algorithm depends on.
struct Gemm {
  struct Matrix {
    /// As stored.
    int64_t rows, columns;
    /// In elements.
    int64_t leading, batchStride;
    bool isTransposed;
    /// A power of two that divides the address of each matrix.
    uint32_t alignment;
    auto operator<=>(const Matrix &) const = default;
  };

  proto::DType operandType, resultType;
  bool allowsTf32, accumulates;
  Matrix a, b, d;
  int32_t batch;
  /// 0 if there is no bias.
  uint32_t biasAlignment;
  uint64_t workspaceBytes;
  /// If not null, the matmul is grouped, and this is its GroupedMatmulCall's table on the device.
  /// `batch` then counts the groups, the sizes are typical ones, and the call's addresses are those
  /// of the table's arrays.
  const std::byte *table = nullptr;
  /// One of cublasLtEpilogue_t beyond the bias, or 0. A bias's gradient goes where the bias would
  /// lie, and GELU's input is the auxiliary matrix, which lies like d.
  uint32_t epilogue = 0, auxiliaryAlignment = 0;
  auto operator<=>(const Gemm &) const = default;
};

struct GemmAddresses {
  const std::byte *a, *b;
  std::byte *d;
  const std::byte *bias;
  std::byte *workspace;
  std::byte *auxiliary = nullptr;
};

/// Chooses an algorithm for each kind of call once. The context must be current.
class Gemms {
public:
  /// Loads cuBLASLt. Throws Error.
  explicit Gemms(const Gpu &gpu);
  ~Gemms();

  /// The call that puts the multiplication on the GPU's stream. It must not outlive this object.
  /// It is null if the library lacks `gemm.epilogue`.
  std::function<void()> prepare(const Gemm &gemm, const GemmAddresses &addresses);
  /// Puts it on the stream now, and keeps nothing. For sizes that change from step to step.
  void run(const Gemm &gemm, const GemmAddresses &addresses);

private:
  struct State;
  std::unique_ptr<State> state;
};

/// The largest power of two, up to the 256 that the library can ask for, that divides both.
uint32_t getAlignment(const std::byte *address, int64_t strideBytes = 0);

/// The call of the library that computes a matmul and its epilogue, or null if there is none.
std::function<void()> prepareFusedMatmul(Gemms &gemms, const proto::Matmul &matmul,
                                         const Bindings &bindings);
/// The fewest calls of the library that compute a matmul, as the fallback of its epilogue needs it.
std::vector<std::function<void()>> prepareMatmul(Gemms &gemms, const proto::Matmul &matmul,
                                                 const Bindings &bindings);

} // namespace autopar::cuda

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_GEMM_H
