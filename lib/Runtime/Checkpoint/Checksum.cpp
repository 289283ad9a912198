#include "Manifest.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace autopar::checkpoint {

uint64_t hashBytes(const void *data, size_t size) { return XXH3_64bits(data, size); }

} // namespace autopar::checkpoint
