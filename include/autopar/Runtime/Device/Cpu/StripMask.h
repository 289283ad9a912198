#ifndef AUTOPAR_RUNTIME_DEVICE_CPU_STRIPMASK_H
#define AUTOPAR_RUNTIME_DEVICE_CPU_STRIPMASK_H

#include "autopar/Runtime/Device/Cpu/KernelLibrary.h"
#include "autopar/Sharding/Shard.h"

namespace autopar {

/// Consecutive keys, in each block of which a strip of queries attends to something.
struct KeyRun {
  Interval keys;
  /// Counted from the run's first key: covers every key that some query does not attend to.
  Interval masked;
  /// Whether dropout removes an attended key.
  bool hasDropped = false;
};

/// An attention's mask for one strip of queries.
class StripMask {
public:
  static constexpr uint8_t attended = 1;
  static constexpr uint8_t kept = 2;

  /// Runs `kernel`, if there is one, for `rows` of the whole mask, and as much of them as covers
  /// the `visible` keys, outside which none is attended. `arguments` has room for one more than the
  /// kernel's, and `storage` for those rows.
  StripMask(const proto::Attention &op, const BoundKernel *kernel, Interval rows, Interval visible,
            void **arguments, uint8_t *storage);

  /// The first run at or after `key`, which is 0 or the end of a run. Empty if there is none.
  KeyRun findRun(int64_t key) const;
  /// The bytes of a row of the strip, from the run's first key. Only a mask with a kernel has any.
  /// Rows after the strip's are those of further heads.
  const uint8_t *getBytes(int64_t row, const KeyRun &run) const {
    return bytes + row % numRows * keys + run.keys.begin;
  }

private:
  const uint8_t *bytes = nullptr;
  int64_t numRows, keys;
  Interval visible;
};

} // namespace autopar

#endif // AUTOPAR_RUNTIME_DEVICE_CPU_STRIPMASK_H
