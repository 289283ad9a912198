#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CPU_ONEDNN_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CPU_ONEDNN_H

#include "autopar/Runtime/Device/Cpu/Matrix.h"

#include <array>
#include <oneapi/dnnl/dnnl.h>

/// One of oneDNN's functions. It is looked up through the library's own handle, since PyTorch holds
/// another copy under the same names. Throws Error if the library is not installed.
#define AUTOPAR_DNNL(name)                                                                         \
  ([] {                                                                                            \
    static const auto function = reinterpret_cast<decltype(&(name))>(onednn::find(#name));         \
    return function;                                                                               \
  }())

namespace autopar::onednn {

void *find(const char *symbol);

/// Throws Error, naming `what` was refused, unless the status is success.
void check(dnnl_status_t status, const char *what);

/// As autopar::multiply, for a result with contiguous rows.
void multiply(Matrix<float> lhs, Matrix<float> rhs, Matrix<float> result, Write write);

/// The same in bf16. Returns false, having done nothing, if the library or the processor lacks it.
bool multiply(Matrix<BFloat16> lhs, Matrix<BFloat16> rhs, Matrix<float> result, Write write,
              float factor);

/// While it lives, oneDNN plans for this thread alone, and starts no others. OpenMP keeps that
/// setting for each thread.
class SingleThreaded {
public:
  SingleThreaded();
  ~SingleThreaded();
  SingleThreaded(const SingleThreaded &) = delete;
  SingleThreaded &operator=(const SingleThreaded &) = delete;

private:
  std::array<int, 2> before{};
};

} // namespace autopar::onednn

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CPU_ONEDNN_H
