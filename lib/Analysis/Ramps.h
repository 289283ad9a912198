#ifndef AUTOPAR_LIB_ANALYSIS_RAMPS_H
#define AUTOPAR_LIB_ANALYSIS_RAMPS_H

#include "autopar/Dialect/Dist.h"

namespace autopar {

/// Bounds on the elements of a tensor of integers or booleans: the one at index i lies in
/// slopes . i + [low, high]. With 4 ranks, striped positions have the slope 4 and the range [0, 3].
struct Ramp {
  /// A dimension of size 1 has the slope 0.
  SmallVector<int64_t, 4> slopes;
  int64_t low = 0, high = 0;

  std::optional<int64_t> getConstant() const;
  /// The least and the greatest element of a tensor of that shape.
  std::pair<int64_t, int64_t> getRange(ArrayRef<int64_t> shape) const;
  /// The ramp of this tensor plus `factor` times the other.
  Ramp plus(const Ramp &other, int64_t factor) const;
  /// The ramp of a tensor of `rank` dimensions that has dimension d of this one at `dims[d]`.
  Ramp laidAlong(ArrayRef<int64_t> dims, size_t rank) const;
};

/// Finds the ramps of values, before or after fusion. They hold on every rank of a program.
class Ramps {
public:
  Ramps() = default;
  /// Each scalar of the block stands for a tensor of that shape.
  Ramps(Block *scalars, ArrayRef<int64_t> shape) : scalars(scalars), scalarShape(shape) {}

  /// Nothing if the value depends on data, or is large enough to overflow.
  std::optional<Ramp> find(Value value, int depth = 0);
  void bind(Value argument, std::optional<Ramp> ramp) { known[argument] = std::move(ramp); }

private:
  ArrayRef<int64_t> getShape(Value value) const;
  std::optional<Ramp> derive(Value value, int depth);

  Block *scalars = nullptr;
  SmallVector<int64_t> scalarShape;
  DenseMap<Value, std::optional<Ramp>> known;
};

} // namespace autopar

#endif // AUTOPAR_LIB_ANALYSIS_RAMPS_H
