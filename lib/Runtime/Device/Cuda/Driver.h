#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_DRIVER_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_DRIVER_H

#include "Library.h"

#include <cstddef>
#include <cuda.h>

namespace autopar::cuda {

/// Throws Error, naming the call and the driver's reason.
[[noreturn]] void failInDriver(CUresult status, const char *call);

/// The functions of libcuda that the runtime calls. Each throws Error unless it succeeds.
class Driver {
  Library library;

public:
  Driver();

#define AUTOPAR_FUNCTION(name)                                                                     \
  Checked<decltype(::name), failInDriver> name { library, #name, AUTOPAR_SYMBOL(name) }
  AUTOPAR_FUNCTION(cuInit);
  AUTOPAR_FUNCTION(cuDeviceGetCount);
  AUTOPAR_FUNCTION(cuDeviceGet);
  AUTOPAR_FUNCTION(cuDeviceGetName);
  AUTOPAR_FUNCTION(cuDeviceGetUuid);
  AUTOPAR_FUNCTION(cuDeviceGetAttribute);
  AUTOPAR_FUNCTION(cuDevicePrimaryCtxRetain);
  AUTOPAR_FUNCTION(cuDevicePrimaryCtxRelease);
  AUTOPAR_FUNCTION(cuCtxPushCurrent);
  AUTOPAR_FUNCTION(cuCtxPopCurrent);
  AUTOPAR_FUNCTION(cuCtxGetCurrent);
  AUTOPAR_FUNCTION(cuCtxGetDevice);
  AUTOPAR_FUNCTION(cuCtxGetStreamPriorityRange);

  AUTOPAR_FUNCTION(cuMemGetInfo);
  AUTOPAR_FUNCTION(cuMemAlloc);
  AUTOPAR_FUNCTION(cuMemFree);
  AUTOPAR_FUNCTION(cuMemHostAlloc);
  AUTOPAR_FUNCTION(cuMemHostGetDevicePointer);
  AUTOPAR_FUNCTION(cuMemFreeHost);
  AUTOPAR_FUNCTION(cuPointerGetAttribute);
  AUTOPAR_FUNCTION(cuMemcpyHtoDAsync);
  AUTOPAR_FUNCTION(cuMemcpyDtoHAsync);
  AUTOPAR_FUNCTION(cuMemcpyDtoDAsync);
  AUTOPAR_FUNCTION(cuMemcpy3DAsync);
  AUTOPAR_FUNCTION(cuMemsetD8Async);
  AUTOPAR_FUNCTION(cuMemsetD32Async);

  AUTOPAR_FUNCTION(cuStreamCreateWithPriority);
  AUTOPAR_FUNCTION(cuStreamDestroy);
  AUTOPAR_FUNCTION(cuStreamGetCtx);
  AUTOPAR_FUNCTION(cuStreamQuery);
  AUTOPAR_FUNCTION(cuStreamSynchronize);
  AUTOPAR_FUNCTION(cuStreamWaitEvent);
  AUTOPAR_FUNCTION(cuEventCreate);
  AUTOPAR_FUNCTION(cuEventDestroy);
  AUTOPAR_FUNCTION(cuEventRecord);
  AUTOPAR_FUNCTION(cuEventQuery);
  AUTOPAR_FUNCTION(cuEventSynchronize);
  AUTOPAR_FUNCTION(cuEventElapsedTime);

  AUTOPAR_FUNCTION(cuModuleLoadDataEx);
  AUTOPAR_FUNCTION(cuModuleUnload);
  AUTOPAR_FUNCTION(cuModuleGetFunction);
  AUTOPAR_FUNCTION(cuLaunchKernel);

  AUTOPAR_FUNCTION(cuStreamBeginCapture);
  AUTOPAR_FUNCTION(cuStreamEndCapture);
  AUTOPAR_FUNCTION(cuGraphInstantiateWithFlags);
  AUTOPAR_FUNCTION(cuGraphLaunch);
  AUTOPAR_FUNCTION(cuGraphDestroy);
  AUTOPAR_FUNCTION(cuGraphExecDestroy);
#undef AUTOPAR_FUNCTION
};

/// Loads and initialises the driver. Throws Error if there is none, it is too old, or it finds no
/// GPU.
const Driver &getDriver();

inline CUdeviceptr toDevice(const std::byte *address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

} // namespace autopar::cuda

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_DRIVER_H
