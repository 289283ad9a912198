#ifndef AUTOPAR_RUNTIME_DEVICE_CPU_OPERATIONS_H
#define AUTOPAR_RUNTIME_DEVICE_CPU_OPERATIONS_H

#include "autopar/Runtime/Device/Device.h"
#include "autopar/Support/Half.h"
#include "autopar/Support/Workers.h"

#include <algorithm>

namespace autopar {

/// What a library asks for once it has chosen its method. A device's instructions share it.
class LibraryMemory {
public:
  explicit LibraryMemory(Device &device) : device(device) {}

  void reserve(int64_t wanted) {
    if (wanted <= bytes)
      return;
    memory = device.allocate(wanted, "a library routine's temporaries");
    bytes = wanted;
  }
  std::byte *get() const { return memory.get(); }

private:
  Device &device;
  Memory memory;
  int64_t bytes = 0;
};

/// What a CPU lends to its routines.
struct CpuContext {
  Workers &workers;
  LibraryMemory memory;
};

// The CPU's library operations, as Device::prepare returns them. Their results depend on the
// number of workers at most, never on timing.

std::function<void()> prepareMatmul(const proto::Matmul &matmul, const Bindings &bindings,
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

/// Less work than this does not pay for another thread.
constexpr int64_t pieceElements = 1 << 14;

/// Runs `body(begin, end, thread)` over [0, count) in at most `worthwhile` pieces. Two pieces a
/// thread let one make up for another that is late.
template <typename Body>
std::function<void()> divide(Workers &workers, int64_t count, int64_t worthwhile, Body body) {
  if (count == 0)
    return [] {};
  int64_t limit = workers.getNumSharers() == 1 ? 1 : 2 * workers.getNumSharers();
  int64_t size = divideUp(count, std::clamp<int64_t>(worthwhile, 1, limit));
  if (size == count)
    return [count, body = std::move(body)] { body(0, count, 0); };
  return [&workers, count, size, body = std::move(body)] {
    workers.share(divideUp(count, size), [&](int64_t piece, int thread) {
      body(piece * size, std::min(count, (piece + 1) * size), thread);
    });
  };
}

} // namespace autopar

#endif // AUTOPAR_RUNTIME_DEVICE_CPU_OPERATIONS_H
