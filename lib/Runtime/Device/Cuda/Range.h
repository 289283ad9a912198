#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_RANGE_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_RANGE_H

#include <string>

namespace autopar::cuda {

/// Names a stretch of this thread's calls for NVIDIA's profilers. It is nearly free without one.
class Range {
public:
  explicit Range(const std::string &name);
  ~Range();
  Range(const Range &) = delete;
  Range &operator=(const Range &) = delete;
};

} // namespace autopar::cuda

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_RANGE_H
