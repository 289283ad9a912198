#ifndef AUTOPAR_DIALECT_MATRICES_H
#define AUTOPAR_DIALECT_MATRICES_H

#include "autopar/Dialect/Ops.h"

namespace autopar {

/// The letters of the left operand, the right operand and the result.
std::array<std::string, 3> splitEquation(StringRef equation);

/// A dot as a batch of matmuls: its letters by the part they play.
struct Matrices {
  Matrices(StringRef equation, Value lhs, Value rhs);
  explicit Matrices(ap::DotOp op) : Matrices(op.getEquation(), op.getLhs(), op.getRhs()) {}

  /// The letters of the batch, the rows and the columns of operand 0 or 1, or of the result (2).
  std::string getOrder(unsigned tensor) const;
  int64_t getSize(StringRef group) const;
  Work getWork() const;
  /// What cuBLASLt may use.
  int64_t getWorkspaceBytes() const;

  /// The strides of the batch, the rows and the columns of a tensor that has `strides`, or nothing
  /// if a library cannot take it as matrices.
  std::optional<SmallVector<int64_t>> getStrides(unsigned tensor, ArrayRef<int64_t> strides) const;

  std::string batch, m, n, k;

private:
  std::pair<StringRef, StringRef> getSides(unsigned tensor) const;

  std::array<std::string, 3> letters;
  std::map<char, int64_t> sizes;
};

} // namespace autopar

#endif // AUTOPAR_DIALECT_MATRICES_H
