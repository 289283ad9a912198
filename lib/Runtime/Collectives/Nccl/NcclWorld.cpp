#include "Runtime/Collectives/Factories.h"

#include "NcclTransport.h"
#include "autopar/Support/Error.h"

#include <algorithm>
#include <map>

namespace autopar::nccl {
namespace {

constexpr size_t uuidBytes = 16;

/// Gives each rank a GPU of its own, as a position in the list that it sees. A list is UUIDs, one
/// after another, and the ranks that see the same one take its GPUs in turn. Throws Error.
std::vector<int> assignGpus(std::span<const std::string> lists) {
  std::vector<int> positions;
  std::map<std::string_view, size_t> numTaken, owners;
  for (size_t rank = 0; rank < lists.size(); ++rank) {
    std::string_view list = lists[rank];
    size_t position = numTaken[list]++, count = list.size() / uuidBytes;
    if (position >= count)
      throw Error("too few GPUs: rank " + std::to_string(rank) + " is one of " +
                  std::to_string(std::ranges::count(lists, list)) + " ranks that share " +
                  std::to_string(count) + (count == 1 ? " GPU" : " GPUs") +
                  ", but each needs its own; start fewer on that node, or check "
                  "CUDA_VISIBLE_DEVICES");
    auto [owner, isFree] = owners.try_emplace(list.substr(position * uuidBytes, uuidBytes), rank);
    if (!isFree)
      throw Error("ranks " + std::to_string(owner->second) + " and " + std::to_string(rank) +
                  " would use the same GPU; let the ranks of a node see either the same GPUs or "
                  "different ones in CUDA_VISIBLE_DEVICES");
    positions.push_back(static_cast<int>(position));
  }
  return positions;
}

/// The UUIDs of the GPUs that this process may take.
std::string listGpus(std::optional<int> chosen) {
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

class NcclWorld final : public World {
public:
  NcclWorld(std::unique_ptr<World> given, const WorldOptions &options, int numRanks,
            double timeoutSeconds)
      : hosts(std::move(given)), numRanks(numRanks), timeoutSeconds(timeoutSeconds) {
    if (options.ncclCommunicator != nullptr)
      splitFrom(static_cast<ncclComm_t>(options.ncclCommunicator), options.gpu);
    else
      startAnew(options.gpu);
    setGpu(ordinal);
  }

  int getProcess() const override { return transport->getRank(); }
  int getNumProcesses() const override { return numRanks; }
  std::span<const std::unique_ptr<Transport>> getTransports() override { return {&transport, 1}; }
  std::vector<int> getRanksOnNode() const override {
    return hosts ? hosts->getRanksOnNode() : std::vector{getProcess()};
  }
  int getNumRanksOnCores() const override { return hosts ? hosts->getNumRanksOnCores() : 1; }

  std::vector<std::string> gather(std::string_view bytes, std::string_view purpose) override {
    return getNcclTransport().gather(bytes, purpose);
  }

private:
  std::span<const int64_t> gatherNumbers(int64_t own, std::string_view purpose) override {
    return getNcclTransport().gatherNumbers(own, purpose);
  }

  NcclTransport &getNcclTransport() { return static_cast<NcclTransport &>(*transport); }

  void createTransport(int rank) {
    auto *wire = hosts ? static_cast<WireTransport *>(hosts->getTransports()[0].get()) : nullptr;
    transport = std::make_unique<NcclTransport>(cuda::Context(ordinal), wire, rank, numRanks,
                                                timeoutSeconds);
  }

  void startAnew(std::optional<int> chosen) {
    std::string list;
    hosts->together("start-up", [&] { list = listGpus(chosen); });
    int rank = hosts->getProcess();
    ordinal = chosen.value_or(assignGpus(hosts->gather(list, "start-up"))[rank]);
    ncclUniqueId id{};
    hosts->together("start-up", [&] {
      const Nccl &nccl = getNccl();
      createTransport(rank);
      if (rank == 0)
        nccl.ncclGetUniqueId(&id);
    });
    hosts->gather({id.internal, rank == 0 ? sizeof(id.internal) : 0}, "start-up")[0].copy(
        id.internal, sizeof(id.internal));
    transport->abortOnError([&] { getNcclTransport().join(id); });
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
    if (count != numRanks)
      throw Error("the mesh has " + std::to_string(numRanks) +
                  " ranks, but the NCCL communicator has " + std::to_string(count));
    if (chosen.value_or(ordinal) != ordinal)
      throw Error("GPU " + std::to_string(chosen.value_or(0)) +
                  " is chosen, but the NCCL communicator is on GPU " + std::to_string(ordinal));
    if (hosts && hosts->getProcess() != rank)
      throw Error("rank " + std::to_string(hosts->getProcess()) + " is rank " +
                  std::to_string(rank) + " of the NCCL communicator; number them alike");
    createTransport(rank);
  }

  std::unique_ptr<World> hosts;
  int numRanks, ordinal = 0;
  double timeoutSeconds;
  std::unique_ptr<Transport> transport;
};

} // namespace
} // namespace autopar::nccl

std::unique_ptr<autopar::World> autopar::createNcclWorld(std::unique_ptr<World> hosts,
                                                         const WorldOptions &options, int numRanks,
                                                         double timeoutSeconds) {
  return std::make_unique<nccl::NcclWorld>(std::move(hosts), options, numRanks, timeoutSeconds);
}
