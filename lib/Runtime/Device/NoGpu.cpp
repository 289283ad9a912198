#ifndef AUTOPAR_CUDA

#include "Runtime/Collectives/Factories.h"
#include "Runtime/Collectives/GpuStart.h"
#include "Runtime/Collectives/Mixed/Mirror.h"
#include "autopar/Runtime/Device/Device.h"
#include "autopar/Support/Error.h"

namespace autopar {

[[noreturn]] static void refuseGpus() {
  throw Error("the executable is for GPUs, but this autopar was built without the CUDA toolkit; "
              "build it with AUTOPAR_CUDA=ON");
}

std::unique_ptr<Device> createGpuDevice(const GpuOptions &) { refuseGpus(); }

std::unique_ptr<World> createNcclWorld(std::unique_ptr<World>, const WorldOptions &, int, double) {
  refuseGpus();
}

std::unique_ptr<GpuStarter> createGpuStarter() { refuseGpus(); }

std::unique_ptr<mixed::Mirror> mixed::createMirror(void *, int64_t, int64_t,
                                                   std::function<void()>) {
  refuseGpus();
}

} // namespace autopar

#endif // AUTOPAR_CUDA
