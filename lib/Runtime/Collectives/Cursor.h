#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_CURSOR_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_CURSOR_H

#include "autopar/Sharding/Shard.h"

namespace autopar {

/// Walks the elements of a part in the dense array of a shard that contains it, in ascending order.
/// Unlike a RunList it can stop anywhere, and go on later.
class Cursor {
public:
  Cursor(const Shard &part, const Shard &shard);
  /// Walks a range of a flat array.
  explicit Cursor(Interval range) : levels{{{range}, 1}} {}

  void rewind();
  /// Where the next element lies, and how many lie there in a row. The part must not be empty.
  Interval getRun() const;
  /// `count` is at most the run's size.
  void skip(int64_t count);

private:
  /// A dimension. The first stands for all that a run spans, and has stride 1.
  struct Level {
    std::vector<Interval> segments;
    int64_t stride;
    size_t segment = 0;
    int64_t index = 0;
  };

  /// The dimensions, from minor to major.
  std::vector<Level> levels;
};

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_CURSOR_H
