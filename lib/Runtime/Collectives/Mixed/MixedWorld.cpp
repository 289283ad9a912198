#include "MixedTransport.h"
#include "Runtime/Collectives/Factories.h"
#include "Runtime/Collectives/GpuStart.h"

#include <utility>

namespace autopar::mixed {
namespace {

/// The processes talk as those of CPUs do.
class MixedWorld final : public World {
public:
  MixedWorld(std::unique_ptr<World> given, const std::vector<int> &gpuRanks,
             std::optional<int> chosen)
      : hosts(std::move(given)) {
    setTimeoutSeconds(hosts->getTimeoutSeconds());
    StartedGpu gpu{chosen};
    if (getNumProcesses() > 1)
      gpu = startGpus(*hosts, gpuRanks, chosen, getTimeoutSeconds());
    setGpu(gpu.ordinal);
    for (const std::unique_ptr<Transport> &host : hosts->getTransports())
      transports.push_back(
          std::make_unique<MixedTransport>(*host, std::exchange(gpu.transport, nullptr), gpuRanks));
  }

  int getProcess() const override { return hosts->getProcess(); }
  int getNumProcesses() const override { return hosts->getNumProcesses(); }
  std::span<const std::unique_ptr<Transport>> getTransports() override { return transports; }
  std::vector<int> getRanksOnNode() const override { return hosts->getRanksOnNode(); }
  std::vector<int> getRanksOnCores() const override { return hosts->getRanksOnCores(); }

  std::vector<std::string> gather(std::string_view bytes, std::string_view purpose) override {
    return hosts->gather(bytes, purpose);
  }

  std::span<const int64_t> gatherNumbers(int64_t own, std::string_view purpose) override {
    return transports.front()->abortOnError([&] { return hosts->gatherNumbers(own, purpose); });
  }

private:
  std::unique_ptr<World> hosts;
  std::vector<std::unique_ptr<Transport>> transports;
};

} // namespace
} // namespace autopar::mixed

std::unique_ptr<autopar::World> autopar::addGpus(std::unique_ptr<World> hosts,
                                                 const std::vector<int> &gpuRanks,
                                                 std::optional<int> chosen) {
  return std::make_unique<mixed::MixedWorld>(std::move(hosts), gpuRanks, chosen);
}
