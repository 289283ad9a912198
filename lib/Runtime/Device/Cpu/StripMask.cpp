#include "autopar/Runtime/Device/Cpu/StripMask.h"

#include "autopar/Executable/Blocking.h"

#include <algorithm>
#include <array>

namespace autopar {
namespace {

constexpr int64_t blockKeys = AttentionBlocking::blockKeys;

struct BlockSummary {
  bool anyAttended = false, anyMasked = false, anyDropped = false;
};

/// `width` is a constant for full blocks, which keeps the lanes in registers.
template <typename Width>
BlockSummary summarize(const uint8_t *bytes, int64_t rows, int64_t stride, Width width) {
  std::array<uint8_t, blockKeys> set{};
  std::array<uint8_t, blockKeys> unset{};
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t lane = 0; lane < width; ++lane) {
      uint8_t byte = bytes[row * stride + lane];
      set[lane] |= byte;
      // A key that is not attended counts as kept.
      unset[lane] |= ~byte & (StripMask::attended | (byte + byte));
    }
  uint8_t anySet = 0;
  uint8_t anyUnset = 0;
  for (int64_t lane = 0; lane < blockKeys; ++lane) {
    anySet |= set[lane];
    anyUnset |= unset[lane];
  }
  return {(anySet & StripMask::attended) != 0, (anyUnset & StripMask::attended) != 0,
          (anyUnset & StripMask::kept) != 0};
}

} // namespace

StripMask::StripMask(const proto::Attention &op, const BoundKernel *kernel, Interval rows,
                     Interval visible, void **arguments, uint8_t *storage)
    : numRows(rows.size()), keys(op.keys()), visible(visible) {
  if (kernel == nullptr)
    return;
  // The whole mask's address lies outside any object, so it is computed as an integer.
  uintptr_t origin = reinterpret_cast<uintptr_t>(storage) - rows.begin * keys;
  *std::ranges::copy(kernel->arguments, arguments).out = std::bit_cast<void *>(origin);
  int64_t each = op.mask_task_keys() > 0 ? op.mask_task_keys() : keys, tasks = keys / each;
  Interval needed{visible.begin / each, (visible.end + each - 1) / each};
  if (needed.size() == tasks)
    kernel->function(arguments, rows.begin * tasks, rows.end * tasks);
  else
    for (int64_t row = rows.begin; row < rows.end; ++row)
      kernel->function(arguments, row * tasks + needed.begin, row * tasks + needed.end);
  bytes = storage;
}

KeyRun StripMask::findRun(int64_t key) const {
  key = std::max(key, visible.begin);
  if (bytes == nullptr)
    return {{key, std::min(visible.end, key + AttentionBlocking::runKeys)}, {}, false};
  KeyRun run{{key, key}, {}, false};
  while (run.keys.end < visible.end && run.keys.size() < AttentionBlocking::runKeys) {
    int64_t width = std::min(blockKeys, visible.end - run.keys.end);
    const uint8_t *block = bytes + run.keys.end;
    BlockSummary summary =
        width == blockKeys
            ? summarize(block, numRows, keys, std::integral_constant<int64_t, blockKeys>())
            : summarize(block, numRows, keys, width);
    if (!summary.anyAttended) {
      if (run.keys.size() > 0)
        break;
      run.keys.begin += width;
    } else if (summary.anyMasked) {
      if (run.masked.size() == 0)
        run.masked.begin = run.keys.size();
      run.masked.end = run.keys.size() + width;
    }
    run.hasDropped |= summary.anyDropped;
    run.keys.end += width;
  }
  return run;
}

} // namespace autopar
