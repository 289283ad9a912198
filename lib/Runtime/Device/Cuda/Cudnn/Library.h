#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_LIBRARY_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_LIBRARY_H

#include "Runtime/Device/Cuda/Gpu.h"

#include <cstdint>
#include <cudnn_graph.h>
#include <string>

namespace autopar::cudnn {

/// The functions of cuDNN's backend API. The shared object is never unloaded. Making one throws
/// Error if the library or one of its functions is missing.
struct Library {
  /// A handle whose work goes on the GPU's stream.
  std::shared_ptr<cudnnContext> start(const cuda::Gpu &gpu) const;
  /// Throws an Error with cuDNN's own explanation unless the status is success.
  void check(cudnnStatus_t status, const std::string &what) const;

  cuda::Library library{"libcudnn.so.9", "put its folder on LD_LIBRARY_PATH"};
#define AUTOPAR_FUNCTION(member, name)                                                             \
  decltype(&::name) member = reinterpret_cast<decltype(&::name)>(library.find(#name))
  AUTOPAR_FUNCTION(getVersion, cudnnGetVersion);
  AUTOPAR_FUNCTION(getErrorString, cudnnGetErrorString);
  AUTOPAR_FUNCTION(getLastErrorString, cudnnGetLastErrorString);
  AUTOPAR_FUNCTION(create, cudnnCreate);
  AUTOPAR_FUNCTION(destroy, cudnnDestroy);
  AUTOPAR_FUNCTION(setStream, cudnnSetStream);
  AUTOPAR_FUNCTION(createDescriptor, cudnnBackendCreateDescriptor);
  AUTOPAR_FUNCTION(destroyDescriptor, cudnnBackendDestroyDescriptor);
  AUTOPAR_FUNCTION(setAttribute, cudnnBackendSetAttribute);
  AUTOPAR_FUNCTION(getAttribute, cudnnBackendGetAttribute);
  AUTOPAR_FUNCTION(finalize, cudnnBackendFinalize);
  AUTOPAR_FUNCTION(execute, cudnnBackendExecute);
#undef AUTOPAR_FUNCTION
};

/// Owns one descriptor. Every failure is an Error.
class Descriptor {
public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  Descriptor(const Library &library, cudnnBackendDescriptorType_t type);
  Descriptor(const Descriptor &) = delete;
  Descriptor &operator=(const Descriptor &) = delete;
  ~Descriptor();

  Descriptor &set(Name name, Type type, size_t count, const void *values);
  template <typename Value>
  Descriptor &set(Name name, Type type, Value value) {
    return set(name, type, 1, &value);
  }
  Descriptor &set(Name name, const Descriptor &other) {
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.raw);
  }
  Descriptor &finalize(const std::string &what);

  /// Writes at most `capacity` values, and returns how many there are.
  int64_t get(Name name, Type type, int64_t capacity, void *values) const;
  cudnnBackendDescriptor_t getRaw() const { return raw; }

private:
  const Library &library;
  cudnnBackendDescriptor_t raw = nullptr;
};

} // namespace autopar::cudnn

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_LIBRARY_H
