#include "Arena.h"

namespace autopar {

/// Largest first, each into the lowest gap among those placed that it meets in time.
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

} // namespace autopar
