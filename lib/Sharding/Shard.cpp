#include "autopar/Sharding/Shard.h"

#include <algorithm>
#include <cstring>

namespace autopar {

using Intervals = std::vector<Interval>;

static int64_t countIndices(const Intervals &intervals) {
  int64_t count = 0;
  for (const Interval &interval : intervals)
    count += interval.size();
  return count;
}

/// Keeps the list free of empty and of touching intervals.
static void append(Intervals &intervals, Interval interval) {
  if (interval.size() <= 0)
    return;
  if (!intervals.empty() && intervals.back().end == interval.begin)
    intervals.back().end = interval.end;
  else
    intervals.push_back(interval);
}

Shard Shard::full(std::span<const int64_t> shape) {
  Shard shard;
  for (int64_t size : shape)
    append(shard.dims.emplace_back(), {0, size});
  return shard;
}

Shape Shard::getShape() const {
  Shape shape;
  for (const Intervals &dim : dims)
    shape.push_back(countIndices(dim));
  return shape;
}

int64_t Shard::getNumElements() const {
  int64_t count = present ? 1 : 0;
  for (const Intervals &dim : dims)
    count *= countIndices(dim);
  return count;
}

Interval getRange(const Factor &factor, const Mesh &mesh, int rank) {
  Interval range = {0, factor.size};
  for (const Axis &axis : factor.axes) {
    int64_t position = mesh.getCoordinate(rank, axis);
    range = {range.begin + axis.getStart(range.size(), position),
             range.begin + axis.getStart(range.size(), position + 1)};
  }
  return range;
}

int64_t getLocalSize(const DimLayout &dim, const Mesh &mesh, int rank) {
  int64_t size = 1;
  for (const Factor &factor : dim.factors)
    size *= getRange(factor, mesh, rank).size();
  return size;
}

static bool isPresent(const Layout &layout, const Mesh &mesh, int rank) {
  return layout.stages.empty() || layout.isOnStage(mesh.getStage(rank));
}

Shape getLocalShape(const Layout &layout, const Mesh &mesh, int rank) {
  Shape shape(layout.dims.size(), 0);
  if (isPresent(layout, mesh, rank))
    for (size_t i = 0; i < shape.size(); ++i)
      shape[i] = getLocalSize(layout.dims[i], mesh, rank);
  return shape;
}

static Intervals getIntervals(const DimLayout &dim, const Mesh &mesh, int rank) {
  Intervals outer = {{0, 1}};
  for (const Factor &factor : dim.factors) {
    Interval range = getRange(factor, mesh, rank);
    Intervals inner;
    for (const Interval &interval : outer) {
      if (range.size() == factor.size)
        append(inner, {interval.begin * factor.size, interval.end * factor.size});
      else if (range.size() > 0)
        for (int64_t i = interval.begin; i < interval.end; ++i)
          append(inner, {i * factor.size + range.begin, i * factor.size + range.end});
    }
    outer = std::move(inner);
  }
  return outer;
}

Shard getShard(const Layout &layout, const Mesh &mesh, int rank) {
  Shard shard;
  shard.present = isPresent(layout, mesh, rank);
  for (const DimLayout &dim : layout.dims)
    shard.dims.push_back(shard.present ? getIntervals(dim, mesh, rank) : Intervals());
  return shard;
}

Shard intersect(const Shard &a, const Shard &b) {
  Shard result;
  result.present = a.present && b.present;
  for (size_t i = 0; i < a.dims.size(); ++i) {
    Intervals &both = result.dims.emplace_back();
    auto left = a.dims[i].begin();
    auto right = b.dims[i].begin();
    while (left != a.dims[i].end() && right != b.dims[i].end()) {
      append(both, {std::max(left->begin, right->begin), std::min(left->end, right->end)});
      ++(left->end < right->end ? left : right);
    }
  }
  return result;
}

std::vector<int64_t> locateIntervals(const Intervals &part, const Intervals &outer) {
  std::vector<int64_t> offsets;
  auto around = outer.begin();
  int64_t skipped = 0;
  for (const Interval &interval : part) {
    for (; around->end <= interval.begin; ++around)
      skipped += around->size();
    offsets.push_back(skipped + interval.begin - around->begin);
  }
  return offsets;
}

RunList::RunList(const Shard &part, const Shard &source, const Shard &target) {
  if (part.getNumElements() == 0)
    return;
  int64_t sourceStride = 1;
  int64_t targetStride = 1;
  for (size_t i = part.dims.size(); i-- > 0;) {
    int64_t sourceSize = countIndices(source.dims[i]);
    int64_t targetSize = countIndices(target.dims[i]);
    // Minor dimensions that the part fills in both shards only lengthen the runs.
    if (!levels.empty() || sourceSize != targetSize || sourceSize != countIndices(part.dims[i])) {
      int64_t scale = levels.empty() ? sourceStride : 1;
      Level level = {{}, sourceStride / scale, targetStride / scale};
      std::vector<int64_t> from = locateIntervals(part.dims[i], source.dims[i]);
      std::vector<int64_t> to = locateIntervals(part.dims[i], target.dims[i]);
      for (size_t j = 0; j < from.size(); ++j)
        level.segments.push_back({from[j] * scale, to[j] * scale, part.dims[i][j].size() * scale});
      levels.insert(levels.begin(), std::move(level));
    }
    sourceStride *= sourceSize;
    targetStride *= targetSize;
  }
  if (levels.empty())
    levels.push_back({{{0, 0, sourceStride}}, 1, 1});
}

void copyShard(const Shard &part, const Shard &sourceShard, const std::byte *source,
               const Shard &targetShard, std::byte *target, int64_t elementBytes) {
  RunList(part, sourceShard, targetShard).forEach([&](int64_t from, int64_t to, int64_t length) {
    std::memcpy(target + to * elementBytes, source + from * elementBytes, length * elementBytes);
  });
}

} // namespace autopar
