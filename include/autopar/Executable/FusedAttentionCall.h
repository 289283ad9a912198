#ifndef AUTOPAR_EXECUTABLE_FUSEDATTENTIONCALL_H
#define AUTOPAR_EXECUTABLE_FUSEDATTENTIONCALL_H

#include "autopar/executable.pb.h"

#include <array>

namespace autopar {

/// A call of "fused_attention", which computes what the op `exec.fused_attention` does. Its inputs
/// and then its outputs are in the order of Operand, except that the forward form's Output and
/// LogSumExp are outputs. The parameters are whether it is causal, the window, whether it has a
/// Bias, whether it has Kept, and the bits of the scale and of dropout's scale as f64.
struct FusedAttentionCall {
  static constexpr const char *routine = "fused_attention";

  enum Operand : uint8_t {
    Query,
    Key,
    Value,
    Output,
    LogSumExp,
    OutputGradient,
    Bias,
    Kept,
    QueryGradient,
    KeyGradient,
    ValueGradient,
    BiasGradient,
    NumOperands
  };

  /// An operand as [batch, head, position, width], or as [batch, head, query, key].
  struct Tensor {
    /// Whether the call has the operand.
    explicit operator bool() const { return buffer != nullptr; }
    /// How many elements lie before the first of a row. A dimension of size 1 is broadcast.
    int64_t findRow(int64_t sample, int64_t head, int64_t position) const;
    /// The bytes from its first element to the end of its last.
    int64_t getSpannedBytes() const;

    /// It points into the call.
    const proto::Buffer *buffer = nullptr;
    proto::DType dtype = proto::DTYPE_UNSPECIFIED;
    std::array<int64_t, 4> shape{}, strides{};
    bool isWritten = false;
  };

  /// The call must have passed validation. Throws Error if it is malformed.
  explicit FusedAttentionCall(const proto::LibraryCall &call);

  const Tensor &operator[](Operand operand) const { return tensors[operand]; }

  proto::DType dtype;
  bool isGradient, isCausal;
  int64_t window;
  float scale, keepScale;
  int64_t batch, heads, keyHeads, queries, keys, keyWidth, valueWidth;
  std::array<Tensor, NumOperands> tensors;
};

} // namespace autopar

#endif // AUTOPAR_EXECUTABLE_FUSEDATTENTIONCALL_H
