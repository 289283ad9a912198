#include "Factories.h"

#include "WireRequest.h"
#include "autopar/Support/Error.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <numeric>
#include <sched.h>
#include <unistd.h>
#include <utility>

namespace autopar {
namespace {

/// Where a process runs.
struct Place {
  /// The kernel's boot id. Processes with the same one share their cores.
  std::array<char, 64> boot;
  /// Containers under one kernel have their own names, and their own limits on memory.
  std::array<char, 256> host;
  cpu_set_t cores;
};

Place findPlace() {
  Place place{};
  gethostname(place.host.data(), place.host.size() - 1);
  if (!std::ifstream("/proc/sys/kernel/random/boot_id").get(place.boot.data(), place.boot.size()))
    std::memcpy(place.boot.data(), place.host.data(), place.boot.size());
  if (sched_getaffinity(0, sizeof(place.cores), &place.cores) != 0)
    std::memset(&place.cores, 0xff, sizeof(place.cores));
  return place;
}

/// Joins a string of bytes from each rank.
ResolvedCollective makeAllGather(int rank, std::span<const int64_t> sizes) {
  std::vector<std::shared_ptr<const Shard>> parts;
  int64_t total = 0;
  for (int64_t size : sizes) {
    parts.push_back(std::make_shared<const Shard>(Shard{{{{total, total + size}}}}));
    total += size;
  }
  ResolvedCollective collective = {StepKind::AllGather, proto::U8, Reduction::Sum, rank};
  collective.source = *parts[rank];
  collective.target = Shard::full({&total, 1});
  auto target = std::make_shared<const Shard>(collective.target);
  for (int peer = 0; peer < std::ssize(sizes); ++peer) {
    collective.group.push_back(peer);
    if (sizes[rank] > 0)
      collective.sends.push_back({peer, parts[rank], target});
    if (sizes[peer] > 0)
      collective.receives.push_back({peer, parts[peer], parts[peer]});
  }
  return collective;
}

class WireWorld final : public World {
public:
  WireWorld(std::shared_ptr<Wire> wire, int64_t pieceBytes, double timeoutSeconds)
      : transport(std::make_unique<WireTransport>(std::move(wire), pieceBytes, timeoutSeconds)),
        sizes(transport->getNumRanks(), sizeof(int64_t)),
        sizeRequest(getWireTransport(), makeAllGather(transport->getRank(), sizes)) {
    findNeighbours();
  }

  int getProcess() const override { return transport->getRank(); }
  int getNumProcesses() const override { return transport->getNumRanks(); }
  std::span<const std::unique_ptr<Transport>> getTransports() override { return {&transport, 1}; }
  std::vector<int> getRanksOnNode() const override { return ranksOnNode; }
  std::vector<int> getRanksOnCores() const override { return ranksOnCores; }

  std::vector<std::string> gather(std::string_view bytes, std::string_view purpose) override {
    requireSizes(gatherNumbers(std::ssize(bytes), purpose), purpose);
    return gatherBytes(bytes, purpose);
  }

  std::span<const int64_t> gatherNumbers(int64_t own, std::string_view purpose) override {
    run(sizeRequest, purpose, &own, sizes.data());
    return sizes;
  }

private:
  WireTransport &getWireTransport() { return static_cast<WireTransport &>(*transport); }

  void run(WireRequest &request, std::string_view purpose, const void *source, void *target) {
    request.setDescription(purpose);
    transport->abortOnError([&] {
      request.start(static_cast<const std::byte *>(source), static_cast<std::byte *>(target));
      request.wait();
    });
  }

  std::vector<std::string> gatherBytes(std::string_view own, std::string_view purpose) {
    std::string joined(std::reduce(sizes.begin(), sizes.end()), '\0');
    WireRequest request(getWireTransport(), makeAllGather(getProcess(), sizes));
    run(request, purpose, own.data(), joined.data());
    std::vector<std::string> parts;
    parts.reserve(sizes.size());
    for (int64_t offset = 0; int64_t size : sizes)
      parts.emplace_back(joined, std::exchange(offset, offset + size), size);
    return parts;
  }

  /// A launcher may bind a rank to its own cores, to a socket that it shares, or to nothing.
  void findNeighbours() {
    Place own = findPlace();
    std::vector<std::string> places =
        gather({reinterpret_cast<const char *>(&own), sizeof(own)}, "start-up");
    for (int rank = 0; rank < std::ssize(places); ++rank) {
      Place other{};
      places[rank].copy(reinterpret_cast<char *>(&other), sizeof(other));
      if (other.boot != own.boot)
        continue;
      if (other.host == own.host)
        ranksOnNode.push_back(rank);
      CPU_AND(&other.cores, &other.cores, &own.cores);
      if (CPU_COUNT(&other.cores) > 0)
        ranksOnCores.push_back(rank);
    }
  }

  std::unique_ptr<Transport> transport;
  /// The size that each process passes in the present gather.
  std::vector<int64_t> sizes;
  WireRequest sizeRequest;
  std::vector<int> ranksOnNode, ranksOnCores;
};

} // namespace

std::unique_ptr<World> createWireWorld(std::shared_ptr<Wire> wire, const std::string &name,
                                       int numRanks, int64_t pieceBytes, double timeoutSeconds) {
  if (!wire->claim())
    throw Error(name + " has been given to a trainer before; each needs its own");
  auto refuse = [&](const std::string &reason) {
    wire->close();
    throw Error(reason);
  };
  if (wire->getNumRanks() != numRanks)
    refuse("the mesh has " + std::to_string(numRanks) + " ranks, but " + name + " has " +
           std::to_string(wire->getNumRanks()) + "; start one process for each rank");
  if (wire->getRank() < 0 || wire->getRank() >= numRanks)
    refuse(name + " has no rank " + std::to_string(wire->getRank()));
  if (pieceBytes < 0 || pieceBytes > 1 << 30 || pieceBytes % 8 != 0)
    refuse("pieces of " + std::to_string(pieceBytes) + " bytes are no multiple of 8 up to 2^30");
  // A piece stays in the cache between its copies, and many peers get smaller buffers each.
  if (pieceBytes == 0)
    pieceBytes = std::clamp<int64_t>((8 << 20) / numRanks, 32 << 10, 256 << 10) / 64 * 64;
  return std::make_unique<WireWorld>(std::move(wire), pieceBytes, timeoutSeconds);
}

} // namespace autopar
