#ifndef AUTOPAR_TEST_DOUBLES_DRIVER_LOWERED_H
#define AUTOPAR_TEST_DOUBLES_DRIVER_LOWERED_H

// What a shared object from gpu-to-host holds, and what it needs from the double.

#include <cstdint>

namespace autopar::doubles {

/// Takes the place of ".mlir". Its number changes with this file, so no stale object is loaded.
constexpr const char *loweredSuffix = ".host2.so";

/// Each kernel is a symbol of this type, under its own name after `kernelPrefix`.
struct LoweredKernel {
  void (*runThread)(const unsigned long long *arguments);
  int64_t numArguments, blockSize, sharedBytes;
  int64_t numMeetings; ///< Barriers and shuffles in its text.
};
constexpr const char *kernelPrefix = "kernel.";

/// A non-coherent load may be served from a cache that no store of the launch updates.
enum class Access : int64_t { Load, Store, NonCoherentLoad };

enum class Shuffle : int64_t { Xor, Down, Up, Index };

/// The double fills in the symbol `hooksSymbol`. A `site` tells one op from another. Sizes and
/// offsets are in bytes.
struct Hooks {
  int64_t (*getThread)();
  int64_t (*getBlock)();
  void (*barrier)(int64_t site);
  /// The result has bit 32 set if the source lane exists.
  int64_t (*shuffle)(int64_t site, Shuffle mode, int64_t value, int64_t offset, int64_t width);
  /// Where the host finds an element of a workgroup array that starts at `start`.
  void *(*accessShared)(int64_t start, int64_t index, int64_t count, int64_t size, int64_t isStore);
  void *(*accessGlobal)(uint64_t address, uint64_t size, uint64_t alignment, Access access);
};
constexpr const char *hooksSymbol = "double.hooks";

} // namespace autopar::doubles

#endif // AUTOPAR_TEST_DOUBLES_DRIVER_LOWERED_H
