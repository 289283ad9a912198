#include "Runtime/Collectives/Factories.h"

#include "NcclTransport.h"
#include "Runtime/Collectives/GpuStart.h"
#include "autopar/Support/Error.h"

#include <numeric>

namespace autopar::nccl {
namespace {

class NcclStarter final : public GpuStarter {
public:
  std::string listGpus(std::optional<int> chosen) override {
    const cuda::Driver &driver = cuda::getDriver();
    std::string list;
    auto add = [&](CUdevice device) {
      CUuuid uuid;
      driver.cuDeviceGetUuid(&uuid, device);
      list.append(uuid.bytes, uuidBytes);
    };
    if (chosen) {
      add(cuda::Context(*chosen).getDevice());
      return list;
    }
    int count = 0;
    driver.cuDeviceGetCount(&count);
    for (int ordinal = 0; ordinal < count; ++ordinal) {
      CUdevice device = 0;
      driver.cuDeviceGet(&device, ordinal);
      add(device);
    }
    return list;
  }

  std::unique_ptr<Transport> open(int ordinal, WireTransport &wire, const std::vector<int> &ranks,
                                  double timeoutSeconds) override {
    getNccl();
    return std::make_unique<NcclTransport>(cuda::Context(ordinal), &wire, wire.getRank(), ranks,
                                           timeoutSeconds);
  }

  std::string createId() override {
    ncclUniqueId id{};
    getNccl().ncclGetUniqueId(&id);
    return {id.internal, sizeof(id.internal)};
  }

  void join(Transport &transport, const std::string &bytes) override {
    ncclUniqueId id{};
    bytes.copy(id.internal, sizeof(id.internal));
    static_cast<NcclTransport &>(transport).join(id);
  }
};

class NcclWorld final : public World {
public:
  NcclWorld(std::unique_ptr<World> given, const WorldOptions &options, int numRanks,
            double timeoutSeconds)
      : hosts(std::move(given)), ranks(numRanks), timeoutSeconds(timeoutSeconds) {
    std::iota(ranks.begin(), ranks.end(), 0);
    if (options.ncclCommunicator != nullptr)
      splitFrom(static_cast<ncclComm_t>(options.ncclCommunicator), options.gpu);
    else
      startAnew(options.gpu);
    setGpu(ordinal);
  }

  int getProcess() const override { return transport->getRank(); }
  int getNumProcesses() const override { return static_cast<int>(ranks.size()); }
  std::span<const std::unique_ptr<Transport>> getTransports() override { return {&transport, 1}; }
  std::vector<int> getRanksOnNode() const override {
    return hosts ? hosts->getRanksOnNode() : std::vector{getProcess()};
  }
  std::vector<int> getRanksOnCores() const override {
    return hosts ? hosts->getRanksOnCores() : std::vector{getProcess()};
  }

  std::vector<std::string> gather(std::string_view bytes, std::string_view purpose) override {
    return getNcclTransport().gather(bytes, purpose);
  }

  std::span<const int64_t> gatherNumbers(int64_t own, std::string_view purpose) override {
    return getNcclTransport().gatherNumbers(own, purpose);
  }

private:
  NcclTransport &getNcclTransport() { return static_cast<NcclTransport &>(*transport); }

  void startAnew(std::optional<int> chosen) {
    StartedGpu gpu = startGpus(*hosts, ranks, chosen, timeoutSeconds);
    ordinal = gpu.ordinal.value_or(0);
    transport = std::move(gpu.transport);
  }

  void splitFrom(ncclComm_t parent, std::optional<int> chosen) {
    // Nothing can end the split of a blocking communicator that one rank does not reach.
    if (hosts)
      hosts->together("start-up", [&] { prepareFor(parent, chosen); });
    else
      prepareFor(parent, chosen);
    transport->abortOnError([&] { getNcclTransport().join(parent); });
  }

  void prepareFor(ncclComm_t parent, std::optional<int> chosen) {
    int rank = 0, count = 0;
    getNccl().ncclCommCount(parent, &count);
    getNccl().ncclCommUserRank(parent, &rank);
    getNccl().ncclCommCuDevice(parent, &ordinal);
    if (count != getNumProcesses())
      throw Error("the mesh has " + std::to_string(ranks.size()) +
                  " ranks, but the NCCL communicator has " + std::to_string(count));
    if (chosen.value_or(ordinal) != ordinal)
      throw Error("GPU " + std::to_string(chosen.value_or(0)) +
                  " is chosen, but the NCCL communicator is on GPU " + std::to_string(ordinal));
    if (hosts && hosts->getProcess() != rank)
      throw Error("rank " + std::to_string(hosts->getProcess()) + " is rank " +
                  std::to_string(rank) + " of the NCCL communicator; number them alike");
    auto *wire = hosts ? static_cast<WireTransport *>(hosts->getTransports()[0].get()) : nullptr;
    transport =
        std::make_unique<NcclTransport>(cuda::Context(ordinal), wire, rank, ranks, timeoutSeconds);
  }

  std::unique_ptr<World> hosts;
  std::vector<int> ranks;
  int ordinal = 0;
  double timeoutSeconds;
  std::unique_ptr<Transport> transport;
};

} // namespace
} // namespace autopar::nccl

std::unique_ptr<autopar::GpuStarter> autopar::createGpuStarter() {
  return std::make_unique<nccl::NcclStarter>();
}

std::unique_ptr<autopar::World> autopar::createNcclWorld(std::unique_ptr<World> hosts,
                                                         const WorldOptions &options, int numRanks,
                                                         double timeoutSeconds) {
  return std::make_unique<nccl::NcclWorld>(std::move(hosts), options, numRanks, timeoutSeconds);
}
