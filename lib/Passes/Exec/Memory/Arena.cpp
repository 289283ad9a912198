#include "Arena.h"

namespace autopar {

/// Places the largest first, each into the lowest gap among those that overlap it in time.
int64_t packArena(ArrayRef<Lifetime *> lifetimes, int64_t start) {
  auto order = llvm::to_vector(lifetimes);
  llvm::stable_sort(order,
                    [](const Lifetime *a, const Lifetime *b) { return a->bytes > b->bytes; });

  std::vector<Lifetime> byOffset;
  int64_t end = start;
  for (Lifetime *next : order) {
    next->offset = start;
    for (const Lifetime &placed : byOffset) {
      if (placed.offset >= next->offset + next->bytes)
        break;
      if (placed.first <= next->last && next->first <= placed.last)
        next->offset = std::max(next->offset, alignBytes(placed.offset + placed.bytes));
    }
    byOffset.insert(std::ranges::upper_bound(byOffset, next->offset, {}, &Lifetime::offset), *next);
    end = std::max(end, alignBytes(next->offset + next->bytes));
  }
  return end;
}

std::vector<Usage> findUsage(ArrayRef<const Lifetime *> lifetimes, size_t end) {
  std::vector<Usage> usage(end + 1);
  for (const Lifetime *lifetime : lifetimes) {
    auto use = static_cast<size_t>(lifetime->use);
    usage[std::min(lifetime->first, end)][use] += lifetime->bytes;
    usage[std::min(lifetime->last + 1, end)][use] -= lifetime->bytes;
  }
  usage.pop_back();
  for (size_t time = 1; time < end; ++time)
    for (auto [bytes, before] : llvm::zip_equal(usage[time], usage[time - 1]))
      bytes += before;
  return usage;
}

} // namespace autopar
