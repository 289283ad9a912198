// A part of an axis is a range of digits of the coordinate: it spans the place values from
// `stride` up to `stride * size`. Parts nest if all such bounds divide each other.

#include "autopar/Sharding/Mesh.h"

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
      *major = {axis.index, stride, getTop(*major) / stride};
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
          next.push_back({axis.index, getTop(hole), getTop(axis) / getTop(hole)});
        if (hole.stride > axis.stride)
          next.push_back({axis.index, axis.stride, hole.stride / axis.stride});
      }
    }
    rest = std::move(next);
  }
  return rest;
}

} // namespace autopar
