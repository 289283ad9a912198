#ifndef AUTOPAR_LIB_PASSES_EXEC_MEMORY_ARENA_H
#define AUTOPAR_LIB_PASSES_EXEC_MEMORY_ARENA_H

#include "autopar/Dialect/Exec.h"

namespace autopar {

using exec::alignBytes;
using exec::Usage;
using exec::Use;

/// Memory that is needed from instruction `first` through instruction `last`.
struct Lifetime {
  int64_t bytes = 0;
  size_t first = 0, last = 0;
  int64_t offset = 0;
  Use use = Use::Forward;
};

/// What the lifetimes hold at each of the times below `end`.
std::vector<Usage> findUsage(ArrayRef<const Lifetime *> lifetimes, size_t end);

/// Gives each lifetime an offset from `start` on, such that two that overlap in time do not in
/// space, and returns the end of the arena.
int64_t packArena(ArrayRef<Lifetime *> lifetimes, int64_t start);

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_EXEC_MEMORY_ARENA_H
