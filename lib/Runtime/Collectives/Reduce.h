#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_REDUCE_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_REDUCE_H

#include "autopar/Sharding/Layout.h"
#include "autopar/executable.pb.h"

namespace autopar {

/// Combines `count` elements of the sources, in their order, and stores them in every target.
/// Offsets count elements. A target may be one of the sources if the offsets are equal.
using Reducer = void (*)(std::span<const std::byte *const> sources, int64_t sourceOffset,
                         std::span<std::byte *const> targets, int64_t targetOffset, int64_t count);

/// f16 and bf16 accumulate in f32, integer sums wrap, and max and min propagate NaN.
Reducer getReducer(proto::DType dtype, Reduction reduction);

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_REDUCE_H
