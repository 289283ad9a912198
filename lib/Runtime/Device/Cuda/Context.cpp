#include "Context.h"

#include "autopar/Support/Error.h"

#include <array>

namespace autopar::cuda {

Context::Context(int ordinal) : ordinal(ordinal) {
  const Driver &driver = getDriver();
  int count = 0;
  driver.cuDeviceGetCount(&count);
  if (ordinal < 0 || ordinal >= count)
    throw Error("there is no GPU " + std::to_string(ordinal) + ": this process sees " +
                std::to_string(count) + (count == 1 ? " GPU" : " GPUs"));
  driver.cuDeviceGet(&device, ordinal);
  CUcontext primary = nullptr;
  driver.cuDevicePrimaryCtxRetain(&primary, device);
  handle = {primary, [device = device](CUcontext) {
              getDriver().cuDevicePrimaryCtxRelease.unchecked(device);
            }};
}

Context::Scope::Scope(const Context &context) { getDriver().cuCtxPushCurrent(context.getHandle()); }

Context::Scope::~Scope() {
  CUcontext popped = nullptr;
  getDriver().cuCtxPopCurrent.unchecked(&popped);
}

int Context::getAttribute(CUdevice_attribute attribute) const {
  int value = 0;
  getDriver().cuDeviceGetAttribute(&value, attribute, device);
  return value;
}

std::string Context::describe() const {
  std::array<char, 256> name{};
  getDriver().cuDeviceGetName(name.data(), name.size() - 1, device);
  return "GPU " + std::to_string(ordinal) + " (" + name.data() + ")";
}

Stream Context::createStream(int priority) const {
  Scope scope(*this);
  CUstream stream = nullptr;
  getDriver().cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, priority);
  return own(stream, getDriver().cuStreamDestroy.unchecked);
}

Event Context::createEvent(unsigned flags) const {
  Scope scope(*this);
  CUevent event = nullptr;
  getDriver().cuEventCreate(&event, flags);
  return own(event, getDriver().cuEventDestroy.unchecked);
}

std::shared_ptr<std::byte> Context::allocate(size_t bytes, std::string_view purpose) const {
  Scope scope(*this);
  const Driver &driver = getDriver();
  CUdeviceptr address = 0;
  CUresult status = driver.cuMemAlloc.unchecked(&address, std::max<size_t>(bytes, 1));
  if (status == CUDA_ERROR_OUT_OF_MEMORY)
    throw Error("not enough memory: " + describe() + " cannot allocate " + std::to_string(bytes) +
                " bytes for " + std::string(purpose));
  driver.cuMemAlloc.check(status);
  return own(reinterpret_cast<std::byte *>(address),
             [](std::byte *memory) { getDriver().cuMemFree.unchecked(toDevice(memory)); });
}

std::shared_ptr<std::byte> Context::allocatePinned(size_t bytes, unsigned flags) const {
  Scope scope(*this);
  void *address = nullptr;
  getDriver().cuMemHostAlloc(&address, std::max<size_t>(bytes, 1), flags);
  return own(static_cast<std::byte *>(address), getDriver().cuMemFreeHost.unchecked);
}

} // namespace autopar::cuda
