#ifndef AUTOPAR_SHARDING_SHARD_H
#define AUTOPAR_SHARDING_SHARD_H

#include "autopar/Sharding/Layout.h"

#include <cstddef>

namespace autopar {

/// The indices [begin, end).
struct Interval {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  auto operator<=>(const Interval &) const = default;
};

/// The product of one ascending list of disjoint, non-empty intervals per dimension.
struct Shard {
  std::vector<std::vector<Interval>> dims;
  /// False on a rank whose stage does not hold the value; a scalar has no dimension to say so.
  bool present = true;

  static Shard full(std::span<const int64_t> shape);
  /// The shape of the dense array that holds the shard's elements in their global order.
  Shape getShape() const;
  int64_t getNumElements() const;

  auto operator<=>(const Shard &) const = default;
};

/// The values of the factor's digit that `rank` holds.
Interval getRange(const Factor &factor, const Mesh &mesh, int rank);
int64_t getLocalSize(const DimLayout &dim, const Mesh &mesh, int rank);
Shape getLocalShape(const Layout &layout, const Mesh &mesh, int rank);
Shard getShard(const Layout &layout, const Mesh &mesh, int rank);
Shard intersect(const Shard &a, const Shard &b);
/// Where each interval of `part` starts among the indices of `outer`, which contains it.
std::vector<int64_t> locateIntervals(const std::vector<Interval> &part,
                                     const std::vector<Interval> &outer);

/// The elements of `part` as runs that are contiguous in the dense arrays of two shards that both
/// contain it. Takes memory for the intervals of each dimension, not for their product.
class RunList {
public:
  RunList(const Shard &part, const Shard &source, const Shard &target);

  /// Calls `visit(sourceOffset, targetOffset, length)`, in elements and in ascending order.
  template <typename Visit>
  void forEach(const Visit &visit) const {
    if (!levels.empty())
      walk(0, 0, 0, visit);
  }

private:
  struct Segment {
    int64_t source, target, length;
  };
  /// A dimension. The last level stands for all the dimensions that a run spans, and has stride 1.
  struct Level {
    std::vector<Segment> segments;
    int64_t sourceStride, targetStride;
  };

  template <typename Visit>
  void walk(size_t depth, int64_t source, int64_t target, const Visit &visit) const {
    const Level &level = levels[depth];
    for (const Segment &segment : level.segments) {
      if (depth + 1 == levels.size()) {
        visit(source + segment.source, target + segment.target, segment.length);
        continue;
      }
      for (int64_t i = 0; i < segment.length; ++i)
        walk(depth + 1, source + (segment.source + i) * level.sourceStride,
             target + (segment.target + i) * level.targetStride, visit);
    }
  }

  std::vector<Level> levels;
};

/// Copies the elements of `part` between the dense arrays of two shards that both contain it.
void copyShard(const Shard &part, const Shard &sourceShard, const std::byte *source,
               const Shard &targetShard, std::byte *target, int64_t elementBytes);

} // namespace autopar

#endif // AUTOPAR_SHARDING_SHARD_H
