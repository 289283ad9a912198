#ifndef AUTOPAR_LIB_SHARDING_FACTOR_H
#define AUTOPAR_LIB_SHARDING_FACTOR_H

#include "autopar/Sharding/Layout.h"

namespace autopar {

/// However equal splits nest, the pieces of `size` over `ranks` have this size or one less.
inline int64_t getLargestPiece(int64_t size, int64_t ranks) {
  return size / ranks + (size % ranks == 0 ? 0 : 1);
}

/// The number of elements on the rank that holds the most.
inline int64_t countLargestShard(const Layout &layout) {
  int64_t elements = 1;
  for (const DimLayout &dim : layout.dims)
    for (const Factor &factor : dim.factors)
      elements *= getLargestPiece(factor.size, factor.axes);
  return elements;
}

/// Whether `axis` splits the pieces of `size` over `before` just as its major part followed by its
/// minor part does. The axis gives the spare elements to its first ranks and its parts spread them
/// out, which agrees only if none, one or all but one of the ranks get one.
inline bool canDivide(const Axis &axis, int64_t size, std::span<const Axis> before) {
  auto agrees = [&](int64_t piece) {
    int64_t spare = piece % axis.size;
    return spare <= 1 || spare == axis.size - 1;
  };
  int64_t ranks = getGroupSize(before);
  return !axis.isUnequal() && areEqual(before) && agrees(size / ranks) &&
         agrees(getLargestPiece(size, ranks));
}

/// The major part of `axis` that has `majorSize` positions, and the rest.
inline std::pair<Axis, Axis> divide(const Axis &axis, int64_t majorSize) {
  int64_t minorSize = axis.size / majorSize;
  return {axis.getPart(axis.stride * minorSize, majorSize), axis.getPart(axis.stride, minorSize)};
}

/// Two factors with the shards of `factor`, the first of `majorSize`, a proper divisor of its size.
std::optional<std::pair<Factor, Factor>> cutFactor(const Factor &factor, int64_t majorSize);

/// A factor of two aligned layouts: split over `common` and then `removed` in the first, over
/// `common` and then `added` in the second.
struct FactorChange {
  int64_t size = 1;
  Axes common, removed, added;

  bool isChanged() const { return !removed.empty() || !added.empty(); }
  /// Whether both sides cut the factor into the same pieces, whichever ranks hold them.
  bool keepsPieces() const;
};

/// Compares the two layouts factor by factor. Returns nothing if their factors do not align.
std::optional<std::vector<FactorChange>> compareFactors(const DimLayout &source,
                                                        const DimLayout &target);

inline void append(Axes &axes, std::span<const Axis> more) {
  axes.insert(axes.end(), more.begin(), more.end());
}

} // namespace autopar

#endif // AUTOPAR_LIB_SHARDING_FACTOR_H
