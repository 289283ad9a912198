#include "Reduce.h"

#include "autopar/Support/Error.h"
#include "autopar/Support/Half.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace autopar {

/// A block is short enough that the reads of all sources are in flight together.
static constexpr int64_t blockSize = 128;

template <Reduction Kind, typename T>
static T combine(T a, T b) {
  if constexpr (Kind == Reduction::Sum && std::is_integral_v<T>)
    return static_cast<T>(static_cast<std::make_unsigned_t<T>>(a) +
                          static_cast<std::make_unsigned_t<T>>(b));
  else if constexpr (Kind == Reduction::Sum)
    return a + b;
  else
    return (Kind == Reduction::Max ? a > b : a < b) || std::isnan(a) ? a : b;
}

template <typename Stored, typename Wide, Reduction Kind>
static void reduce(std::span<const std::byte *const> sources, int64_t sourceOffset,
                   std::span<std::byte *const> targets, int64_t targetOffset, int64_t count) {
  Wide block[blockSize];
  for (int64_t done = 0; done < count; done += blockSize) {
    int64_t size = std::min(blockSize, count - done);
    const auto *first = reinterpret_cast<const Stored *>(sources.front()) + sourceOffset + done;
    for (int64_t i = 0; i < size; ++i)
      block[i] = static_cast<Wide>(first[i]);
    for (const std::byte *source : sources.subspan(1)) {
      const auto *values = reinterpret_cast<const Stored *>(source) + sourceOffset + done;
      for (int64_t i = 0; i < size; ++i)
        block[i] = combine<Kind>(block[i], static_cast<Wide>(values[i]));
    }
    auto *result = reinterpret_cast<Stored *>(targets.front()) + targetOffset + done;
    for (int64_t i = 0; i < size; ++i)
      result[i] = static_cast<Stored>(block[i]);
    for (std::byte *target : targets.subspan(1))
      std::memcpy(reinterpret_cast<Stored *>(target) + targetOffset + done, result,
                  size * sizeof(Stored));
  }
}

template <typename Stored, typename Wide = Stored>
static Reducer selectReducer(Reduction reduction) {
  if (reduction == Reduction::Sum)
    return reduce<Stored, Wide, Reduction::Sum>;
  return reduction == Reduction::Max ? reduce<Stored, Wide, Reduction::Max>
                                     : reduce<Stored, Wide, Reduction::Min>;
}

Reducer getReducer(proto::DType dtype, Reduction reduction) {
  switch (dtype) {
  case proto::F32:
    return selectReducer<float>(reduction);
  case proto::F64:
    return selectReducer<double>(reduction);
  case proto::F16:
    return selectReducer<Float16, float>(reduction);
  case proto::BF16:
    return selectReducer<BFloat16, float>(reduction);
  case proto::I8:
    return selectReducer<int8_t>(reduction);
  case proto::I16:
    return selectReducer<int16_t>(reduction);
  case proto::I32:
    return selectReducer<int32_t>(reduction);
  case proto::I64:
    return selectReducer<int64_t>(reduction);
  case proto::U16:
    return selectReducer<uint16_t>(reduction);
  case proto::U32:
    return selectReducer<uint32_t>(reduction);
  case proto::U64:
    return selectReducer<uint64_t>(reduction);
  case proto::U8:
  case proto::BOOL:
    return selectReducer<uint8_t>(reduction);
  default:
    throw Error("unknown element type " + std::to_string(dtype));
  }
}

} // namespace autopar
