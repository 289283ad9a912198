#include "Cursor.h"

namespace autopar {

/// The positions of `part` among the indices of `outer`, times `scale`, with neighbours joined.
static std::vector<Interval> findPositions(const std::vector<Interval> &part,
                                           const std::vector<Interval> &outer, int64_t scale) {
  std::vector<Interval> positions;
  std::vector<int64_t> offsets = locateIntervals(part, outer);
  for (size_t i = 0; i < part.size(); ++i) {
    int64_t begin = offsets[i] * scale;
    if (positions.empty() || positions.back().end != begin)
      positions.push_back({begin, begin});
    positions.back().end += part[i].size() * scale;
  }
  return positions;
}

Cursor::Cursor(const Shard &part, const Shard &shard) {
  Shape partShape = part.getShape();
  Shape shape = shard.getShape();
  int64_t stride = 1;
  for (size_t i = shape.size(); i-- > 0; stride *= shape[i]) {
    if (!levels.empty())
      levels.push_back({findPositions(part.dims[i], shard.dims[i], 1), stride});
    else if (partShape[i] != shape[i])
      levels.push_back({findPositions(part.dims[i], shard.dims[i], stride), 1});
  }
  if (levels.empty())
    levels.push_back({{{0, stride}}, 1});
}

void Cursor::rewind() {
  for (Level &level : levels) {
    level.segment = 0;
    level.index = 0;
  }
}

Interval Cursor::getRun() const {
  int64_t begin = 0;
  for (const Level &level : levels)
    begin += (level.segments[level.segment].begin + level.index) * level.stride;
  const Level &minor = levels.front();
  return {begin, begin + minor.segments[minor.segment].size() - minor.index};
}

void Cursor::skip(int64_t count) {
  for (Level &level : levels) {
    level.index += count;
    if (level.index < level.segments[level.segment].size())
      return;
    level.index = 0;
    if (++level.segment < level.segments.size())
      return;
    level.segment = 0;
    count = 1;
  }
}

} // namespace autopar
