#ifndef AUTOPAR_EXECUTABLE_BLOCKING_H
#define AUTOPAR_EXECUTABLE_BLOCKING_H

#include <cstdint>

// How the CPU's library operations divide their work and their workspace. The compiler reserves
// what these say, and the runtime uses it.

namespace autopar {

namespace proto {
class Attention;
class Matmul;
} // namespace proto

/// A 16-bit matmul converts blocks of at most `m` x `k` and `k` x `n` to f32. Other matmuls need
/// no workspace.
struct MatmulBlocking {
  explicit MatmulBlocking(const proto::Matmul &matmul);

  int64_t m = 0, n = 0, k = 0;
  /// Byte offsets of the three blocks.
  int64_t lhs = 0, rhs = 0, result = 0;
  int64_t bytes = 0;
};

/// Attention takes one strip of queries at a time, against one run of consecutive keys at a time.
/// Every array but the first two is dense and holds f32, or f64 if the operands do.
struct AttentionBlocking {
  explicit AttentionBlocking(const proto::Attention &attention);

  static constexpr int64_t stripRows = 64;
  /// The unit in which masked keys are skipped.
  static constexpr int64_t blockKeys = 32;
  static constexpr int64_t runKeys = 256;

  /// Byte offsets of the mask kernel's arguments, and of its result for a strip.
  int64_t maskArguments = 0, mask = 0;
  /// Byte offsets of one head's arrays.
  int64_t key = 0, value = 0, keyGradient = 0, valueGradient = 0;
  /// One head's bias gradient, only for 16-bit operands: wider ones are summed in place.
  int64_t biasGradient = 0;
  /// Byte offsets of one strip's arrays.
  int64_t query = 0, output = 0, queryGradient = 0, outputGradient = 0;
  /// Byte offsets of the arrays for one strip and one run.
  int64_t scores = 0, scoreGradient = 0;
  int64_t bytes = 0;
};

} // namespace autopar

#endif // AUTOPAR_EXECUTABLE_BLOCKING_H
