#include "Reduce.h"

#include "autopar/Support/Half.h"

#include <type_traits>

namespace autopar::doubles::nccl {
namespace {

template <typename Function>
void withType(ncclDataType_t type, Function function) {
  switch (type) {
  case ncclInt8:
    return function(int8_t());
  case ncclUint8:
    return function(uint8_t());
  case ncclInt32:
    return function(int32_t());
  case ncclUint32:
    return function(uint32_t());
  case ncclInt64:
    return function(int64_t());
  case ncclUint64:
    return function(uint64_t());
  case ncclFloat16:
    return function(Float16());
  case ncclBfloat16:
    return function(BFloat16());
  case ncclFloat32:
    return function(float());
  case ncclFloat64:
    return function(double());
  default:
    return;
  }
}

template <typename Number>
Number combine(ncclRedOp_t reduction, Number a, Number b) {
  // Integers wrap around.
  using Wide = std::conditional_t<std::is_integral_v<Number>, uint64_t, Number>;
  if (reduction == ncclSum)
    return static_cast<Number>(static_cast<Wide>(a) + static_cast<Wide>(b));
  if (reduction == ncclProd)
    return static_cast<Number>(static_cast<Wide>(a) * static_cast<Wide>(b));
  // As fmax and fmin do, these drop a NaN.
  return a != a || (reduction == ncclMax ? b > a : b < a) ? b : a;
}

} // namespace

size_t getElementBytes(ncclDataType_t type) {
  size_t bytes = 0;
  withType(type, [&](auto element) { bytes = sizeof(element); });
  return bytes;
}

void reduce(ncclDataType_t type, ncclRedOp_t reduction, std::span<std::byte> result,
            std::span<const std::byte> other) {
  withType(type, [&]<typename Element>(Element) {
    using Number = std::conditional_t<std::is_class_v<Element>, float, Element>;
    auto *a = reinterpret_cast<Element *>(result.data());
    const auto *b = reinterpret_cast<const Element *>(other.data());
    for (size_t i = 0; i < result.size() / sizeof(Element); ++i)
      a[i] = Element(combine(reduction, static_cast<Number>(a[i]), static_cast<Number>(b[i])));
  });
}

} // namespace autopar::doubles::nccl
