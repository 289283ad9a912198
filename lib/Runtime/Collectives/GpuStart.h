#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_GPUSTART_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_GPUSTART_H

#include "WireTransport.h"
#include "autopar/Runtime/Collectives/World.h"

namespace autopar {

/// The steps of start-up that need CUDA, in their order. They throw Error.
class GpuStarter {
public:
  static constexpr size_t uuidBytes = 16;

  virtual ~GpuStarter() = default;

  /// The UUIDs of the GPUs that this process may take, one after another.
  virtual std::string listGpus(std::optional<int> chosen) = 0;
  /// Makes the transport among the ascending `ranks`, which is not yet joined.
  virtual std::unique_ptr<Transport> open(int ordinal, WireTransport &wire,
                                          const std::vector<int> &ranks, double timeoutSeconds) = 0;
  virtual std::string createId() = 0;
  virtual void join(Transport &transport, const std::string &id) = 0;
};

/// Throws Error in a build without the GPU runtime.
std::unique_ptr<GpuStarter> createGpuStarter();

/// Both are empty on a CPU. The job's only GPU has no transport.
struct StartedGpu {
  std::optional<int> ordinal;
  std::unique_ptr<Transport> transport;
};

/// Gives each of the ascending `gpuRanks` a GPU, and joins them by NCCL. All processes of `hosts`,
/// a wire's world, call it. The others only take part in the exchanges, and never load CUDA.
StartedGpu startGpus(World &hosts, const std::vector<int> &gpuRanks, std::optional<int> chosen,
                     double timeoutSeconds);

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_GPUSTART_H
