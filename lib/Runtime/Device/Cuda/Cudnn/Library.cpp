#include "Library.h"

#include "Runtime/Device/Cuda/Library.h"
#include "autopar/Support/Error.h"

#include <array>

namespace autopar::cudnn {

std::shared_ptr<cudnnContext> Library::start(const cuda::Gpu &gpu) const {
  cudnnHandle_t made = nullptr;
  check(create(&made), "to start");
  std::shared_ptr<cudnnContext> handle = gpu.own(made, destroy);
  check(setStream(made, gpu.getStream()), "the stream");
  return handle;
}

void Library::check(cudnnStatus_t status, const std::string &what) const {
  if (status == CUDNN_STATUS_SUCCESS)
    return;
  std::array<char, 512> detail{};
  getLastErrorString(detail.data(), detail.size() - 1);
  throw Error("cuDNN refused " + what + " with " + getErrorString(status) +
              (detail[0] != 0 ? std::string(": ") + detail.data() : ""));
}

Descriptor::Descriptor(const Library &library, cudnnBackendDescriptorType_t type)
    : library(library) {
  library.check(library.createDescriptor(type, &raw),
                "a descriptor of type " + std::to_string(type));
}

Descriptor::~Descriptor() { library.destroyDescriptor(raw); }

Descriptor &Descriptor::set(Name name, Type type, size_t count, const void *values) {
  library.check(library.setAttribute(raw, name, type, static_cast<int64_t>(count), values),
                "attribute " + std::to_string(name));
  return *this;
}

Descriptor &Descriptor::finalize(const std::string &what) {
  library.check(library.finalize(raw), what);
  return *this;
}

int64_t Descriptor::get(Name name, Type type, int64_t capacity, void *values) const {
  int64_t count = 0;
  library.check(library.getAttribute(raw, name, type, capacity, &count, values),
                "to tell attribute " + std::to_string(name));
  return count;
}

} // namespace autopar::cudnn
