#ifndef AUTOPAR_RUNTIME_DEVICE_CPU_OPERATIONS_H
#define AUTOPAR_RUNTIME_DEVICE_CPU_OPERATIONS_H

#include "autopar/Runtime/Device/Device.h"
#include "autopar/Support/Half.h"
#include "autopar/Support/Workers.h"

namespace autopar {

/// What a library asks for once it has chosen its method. A device's instructions share it.
class LibraryMemory {
public:
  explicit LibraryMemory(Device &device) : device(device) {}

  void reserve(int64_t wanted) {
    if (wanted <= bytes)
      return;
    memory = device.allocate(wanted, "oneDNN's convolutions");
    bytes = wanted;
  }
  std::byte *get() const { return memory.get(); }

private:
  Device &device;
  Memory memory;
  int64_t bytes = 0;
};

// The CPU's library operations, as Device::prepare returns them. Their results depend on the
// number of workers at most, never on timing.

std::function<void()> prepareProduct(const proto::Product &product, const Bindings &bindings,
                                     Workers &workers);
std::function<void()> prepareConvolution(const proto::Convolution &op, const Bindings &bindings,
                                         Workers &workers, LibraryMemory &memory);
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

#endif // AUTOPAR_RUNTIME_DEVICE_CPU_OPERATIONS_H
