// A part of an axis is a range of digits of the coordinate: it spans the place values from
// `stride` up to `stride * size`. Parts nest if all such bounds divide each other.

#include "autopar/Sharding/Mesh.h"
#include "autopar/Sharding/Shares.h"

#include <algorithm>

namespace autopar {

static int64_t getTop(const Axis &axis) { return axis.stride * axis.size; }

static bool nest(const Axis &a, const Axis &b) {
  if (a.index != b.index || a.size == 1 || b.size == 1)
    return true;
  for (int64_t first : {a.stride, getTop(a)})
    for (int64_t second : {b.stride, getTop(b)})
      if (first % second != 0 && second % first != 0)
        return false;
  return true;
}

bool Axis::overlaps(const Axis &other) const {
  return index == other.index && size > 1 && other.size > 1 && stride % getTop(other) != 0 &&
         other.stride % getTop(*this) != 0;
}

bool Axis::isUnequal() const {
  return shares != nullptr && size == std::ssize(shares->getWeights());
}

int64_t Axis::getStart(int64_t count, int64_t position) const {
  if (isUnequal())
    return shares->getBounds(count)[position];
  return position * (count / size) + std::min(position, count % size);
}

bool areEqual(std::span<const Axis> axes) { return std::ranges::none_of(axes, &Axis::isUnequal); }

bool divideEvenly(std::span<const Axis> axes, int64_t count) {
  return areEqual(axes) && count % getGroupSize(axes) == 0;
}

int64_t getLargestPiece(int64_t count, std::span<const Axis> axes) {
  for (const Axis &axis : axes) {
    int64_t position = 0;
    if (axis.isUnequal() && count > axis.size) {
      std::span<const int64_t> weights = axis.shares->getWeights();
      position = std::ranges::max_element(weights) - weights.begin();
    }
    count = axis.getStart(count, position + 1) - axis.getStart(count, position);
  }
  return count;
}

int64_t getGroupSize(std::span<const Axis> axes) {
  int64_t size = 1;
  for (const Axis &axis : axes)
    size *= axis.size;
  return size;
}

bool overlap(std::span<const Axis> a, std::span<const Axis> b) {
  for (const Axis &first : a)
    for (const Axis &second : b)
      if (first.overlaps(second))
        return true;
  return false;
}

Axes normalize(Axes axes) {
  std::erase_if(axes, [](const Axis &axis) { return axis.size == 1; });
  std::ranges::sort(axes, {},
                    [](const Axis &axis) { return std::pair(axis.index, -getTop(axis)); });
  size_t count = 0;
  for (Axis axis : axes) {
    Axis *major = count == 0 ? nullptr : &axes[count - 1];
    if (major && major->index == axis.index && getTop(axis) >= major->stride &&
        nest(*major, axis)) {
      int64_t stride = std::min(major->stride, axis.stride);
      *major = axis.getPart(stride, getTop(*major) / stride);
    } else {
      axes[count++] = axis;
    }
  }
  axes.resize(count);
  return axes;
}

std::optional<Axes> unite(const Axes &a, const Axes &b) {
  Axes all = normalize(a);
  Axes more = normalize(b);
  for (const Axis &first : all)
    for (const Axis &second : more)
      if (!nest(first, second))
        return std::nullopt;
  all.insert(all.end(), more.begin(), more.end());
  return normalize(std::move(all));
}

Axes subtract(const Axes &a, const Axes &b) {
  Axes rest = normalize(a);
  for (const Axis &hole : normalize(b)) {
    Axes next;
    for (const Axis &axis : rest) {
      if (!axis.overlaps(hole)) {
        next.push_back(axis);
      } else if (nest(axis, hole)) {
        if (getTop(axis) > getTop(hole))
          next.push_back(axis.getPart(getTop(hole), getTop(axis) / getTop(hole)));
        if (hole.stride > axis.stride)
          next.push_back(axis.getPart(axis.stride, hole.stride / axis.stride));
      }
    }
    rest = std::move(next);
  }
  return rest;
}

} // namespace autopar
