#ifndef AUTOPAR_RUNTIME_CPU_OPERATIONS_H
#define AUTOPAR_RUNTIME_CPU_OPERATIONS_H

#include "autopar/Runtime/Device.h"
#include "autopar/Runtime/Half.h"
#include "autopar/Runtime/Workers.h"

namespace autopar {

// The CPU's library operations, as Device::prepare returns them. Their results depend on the
// number of workers at most, never on timing.

std::function<void()> prepareProduct(const proto::Product &product, const Bindings &bindings,
                                     Workers &workers);
std::function<void()> prepareAttention(const proto::Attention &attention, const Bindings &bindings,
                                       Workers &workers);

/// Makes an `Operation<T>`, where T is the floating-point type `dtype`.
template <template <typename> class Operation, typename... Arguments>
std::function<void()> instantiate(proto::DType dtype, Arguments &...arguments) {
  switch (dtype) {
  case proto::F64:
    return Operation<double>(arguments...);
  case proto::F16:
    return Operation<Float16>(arguments...);
  case proto::BF16:
    return Operation<BFloat16>(arguments...);
  default:
    return Operation<float>(arguments...);
  }
}

inline int64_t divideUp(int64_t dividend, int64_t divisor) {
  return (dividend + divisor - 1) / divisor;
}

} // namespace autopar

#endif // AUTOPAR_RUNTIME_CPU_OPERATIONS_H
