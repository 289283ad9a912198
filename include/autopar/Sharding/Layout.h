#ifndef AUTOPAR_SHARDING_LAYOUT_H
#define AUTOPAR_SHARDING_LAYOUT_H

#include "autopar/Sharding/Mesh.h"

#include <utility>

namespace autopar {

using Shape = std::vector<int64_t>;

/// A digit of a dimension's index. Over k ranks the first `size % k` hold one element more, unless
/// the axis has shares. With several axes the first splits the factor, the second each of those
/// pieces, and so on.
struct Factor {
  int64_t size = 1;
  Axes axes;

  auto operator<=>(const Factor &) const = default;
};

/// One dimension as factors, major to minor: `3 x 12:tp x 64`.
struct DimLayout {
  std::vector<Factor> factors;

  static DimLayout unsharded(int64_t size) { return {{{size, {}}}}; }
  int64_t getSize() const;
  bool isSplit() const;
  /// The axes of all factors, major first.
  Axes getAxes() const;
  /// The same shards in the one form that `==` can compare: no axis of size 1, and neighbouring
  /// factors and parts of an axis joined wherever that moves no element. Has at least one factor.
  /// A split factor of size 1 joins nothing, so that unflatten can give it back to its dimension.
  DimLayout canonical() const;

  auto operator<=>(const DimLayout &) const = default;
};

/// The canonical layout of the dimension that `dims` flatten into.
DimLayout flatten(std::span<const DimLayout> dims);
/// The inverse of flatten: canonical layouts for dimensions of `sizes` that leave every element
/// on its rank, or nothing if there are none. Divides axes where it must: `32:tp` with tp=4
/// becomes `[2:tp/2, 16:tp%2]`. A split factor of size 1 goes to a dimension of size 1 if one
/// stands at its place.
std::optional<std::vector<DimLayout>> unflatten(const DimLayout &dim,
                                                std::span<const int64_t> sizes);
/// The two layouts of one dimension, rewritten with the same factor sizes and unchanged shards.
std::optional<std::pair<DimLayout, DimLayout>> alignFactors(const DimLayout &a, const DimLayout &b);

enum class Reduction : uint8_t { Sum, Max, Min };

/// How a global tensor lies on a mesh:
///   [8:dp, 3 x 12:x+y x 64] partial(tp) stages(0, 1)
/// `partial_max` and `partial_min` name the other reductions. The tensor is replicated over the
/// axes that the layout does not mention.
struct Layout {
  std::vector<DimLayout> dims;
  /// The value is the reduction of what the ranks along these axes hold.
  Axes partial;
  Reduction reduction = Reduction::Sum;
  /// The positions on the pipeline axis that hold the value, ascending. Empty means all. With
  /// stages, that axis splits no dimension, and either all of it is partial or none.
  std::vector<int> stages;

  static Layout replicated(std::span<const int64_t> shape);
  /// Reads the form above and returns it canonical. Throws Error, also if an axis is used twice.
  static Layout parse(std::string_view text, const Mesh &mesh);
  std::string str(const Mesh &mesh) const;

  Shape getShape() const;
  /// The axes that split a dimension, in order.
  Axes getSplitAxes() const;
  bool isOnStage(int stage) const;
  /// This layout once its pending reduction is done.
  Layout reduced() const;
  /// Canonical dimensions and normalised partial axes; the reduction is Sum if there are none.
  Layout canonical() const;

  auto operator<=>(const Layout &) const = default;
};

/// A layout that names its axes, and so stays the same when the mesh gains one.
struct NamedLayout {
  /// Throws Error.
  static NamedLayout parse(std::string_view text);
  /// The canonical layout on `mesh`. Throws an Error that cites `text`.
  Layout resolve(const Mesh &mesh, std::string_view text) const;

  /// The index of each of its axes counts in `axisNames`.
  Layout structure;
  std::vector<std::string> axisNames;
};

/// Shards `layout` further over `axes`, at the minor end of the first factor that makes the largest
/// shard smallest. The result is canonical. A scalar, or a layout that already uses one of the
/// axes, is unchanged.
Layout splitFurther(const Layout &layout, const Axes &axes);

} // namespace autopar

#endif // AUTOPAR_SHARDING_LAYOUT_H
