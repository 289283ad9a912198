// Placing ranks is a quadratic assignment. From several starts, the devices of two ranks are
// swapped for as long as that helps. The work is bounded by a count, so that results repeat.

#include "autopar/Planner/Mapper.h"

#include "autopar/Core/Executable.h"
#include "autopar/Planner/Cost.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <random>

namespace autopar {
namespace {

constexpr int64_t mostLookups = 30'000'000;
constexpr int randomStarts = 1000;

class Placer {
public:
  Placer(const Traffic &traffic, const Cluster &cluster, std::span<const int> usable,
         bool keepsKinds)
      : traffic(traffic), cluster(cluster), usable(usable), edges(usable.size()) {
    std::vector<int> examples;
    for (int device : usable) {
      auto known = llvm::find_if(examples, [&](int other) {
        return !keepsKinds || areAlike(cluster.devices[device], cluster.devices[other]);
      });
      kinds.push_back(known - examples.begin());
      if (known == examples.end())
        examples.push_back(device);
    }
    for (auto [rank, sent] : llvm::enumerate(traffic)) {
      for (auto [peer, bytes] : sent) {
        edges[rank].push_back({static_cast<int>(rank), peer, bytes});
        edges[peer].push_back({static_cast<int>(rank), peer, bytes});
      }
    }
  }

  std::vector<int> run() {
    std::vector<int> start(usable.begin(), usable.end()), best = start;
    double least = getTransferSeconds(traffic, cluster, best);
    std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed)
    for (int round = -2; round < randomStarts && (round < 0 || lookups < mostLookups); ++round) {
      devices = round == -2 && llvm::all_equal(kinds) ? growClusters() : start;
      descend();
      if (double seconds = getTransferSeconds(traffic, cluster, devices);
          seconds < least * (1 - 1e-9))
        std::tie(least, best) = std::pair(seconds, devices);
      // std::shuffle differs between libraries.
      for (size_t i = start.size(); round >= -1 && i > 1; --i)
        if (size_t other = random() % i; kinds[other] == kinds[i - 1])
          std::swap(start[i - 1], start[other]);
    }
    best.resize(traffic.size());
    return best;
  }

private:
  struct Edge {
    int source, target;
    double bytes;
  };

  /// Fills one node after another, each time with the rank that talks most to those in it.
  std::vector<int> growClusters() const {
    std::vector<int> placed(usable.size(), -1);
    std::map<int, double> pulls;
    size_t firstFree = 0;
    for (auto [index, device] : llvm::enumerate(usable)) {
      if (index > 0 && cluster.devices[device].node != cluster.devices[usable[index - 1]].node)
        pulls.clear();
      while (placed[firstFree] >= 0)
        ++firstFree;
      int rank = pulls.empty() ? static_cast<int>(firstFree)
                               : llvm::max_element(pulls, llvm::less_second())->first;
      placed[rank] = device;
      pulls.erase(rank);
      for (const Edge &edge : edges[rank])
        if (int peer = edge.source + edge.target - rank; placed[peer] < 0)
          pulls[peer] += edge.bytes;
    }
    return placed;
  }

  /// The transfer time of the edges of two ranks.
  double getSeconds(int a, int b) {
    double seconds = 0;
    for (int rank : {a, b})
      for (auto [source, target, bytes] : edges[rank])
        if (rank == a || (source != a && target != a))
          seconds += bytes / cluster.getLink(devices[source], devices[target]).bandwidth;
    lookups += 1 + std::ssize(edges[a]) + std::ssize(edges[b]);
    return seconds;
  }

  void descend() {
    int64_t end = lookups + mostLookups / 2;
    for (bool hasMoved = true; std::exchange(hasMoved, false);) {
      for (int a = 0; a < std::ssize(traffic) && lookups < end; ++a) {
        for (int b = a + 1; b < std::ssize(devices); ++b) {
          if (kinds[a] != kinds[b]) {
            ++lookups;
            continue;
          }
          double before = getSeconds(a, b);
          std::swap(devices[a], devices[b]);
          if (getSeconds(a, b) < before * (1 - 1e-9))
            hasMoved = true;
          else
            std::swap(devices[a], devices[b]);
        }
      }
    }
  }

  const Traffic &traffic;
  const Cluster &cluster;
  std::span<const int> usable;
  /// Both are indexed by rank. Ranks without traffic hold the spare devices.
  std::vector<std::vector<Edge>> edges;
  std::vector<int> devices;
  /// Only ranks with the same number here swap their devices.
  std::vector<ptrdiff_t> kinds;
  int64_t lookups = 0;
};

} // namespace

double getTransferSeconds(const Traffic &traffic, const Cluster &cluster,
                          std::span<const int> devices) {
  double seconds = 0;
  for (auto [rank, sent] : llvm::enumerate(traffic))
    for (auto [peer, bytes] : sent)
      seconds += bytes / cluster.getLink(devices[rank], devices[peer]).bandwidth;
  return seconds;
}

std::vector<int> placeRanks(const Traffic &traffic, const Cluster &cluster,
                            std::span<const int> usable, bool keepsKinds) {
  return Placer(traffic, cluster, usable, keepsKinds).run();
}

std::vector<int> findUsableDevices(const Cluster &cluster) {
  std::optional<std::vector<int64_t>> visible = cluster.hasGpus() ? getVisibleGpus() : std::nullopt;
  std::vector<int> usable;
  for (auto [index, device] : llvm::enumerate(cluster.devices))
    if (!visible || !device.isGpu || llvm::is_contained(*visible, device.localId))
      usable.push_back(static_cast<int>(index));
  return usable;
}

/// Shares and targets are meant for the devices that the ranks have in order. This gives each rank
/// that device, or a usable GPU like it, and lists the spare GPUs last.
static std::vector<int> matchKinds(const proto::Executable &executable, const Cluster &cluster,
                                   std::vector<int> spare) {
  CostModel cost(cluster, executable.strategy());
  std::erase_if(spare, [&](int device) { return !cluster.devices[device].isGpu; });
  std::vector<int> devices(cost.getNumRanks());
  for (int rank = 0; rank < cost.getNumRanks(); ++rank) {
    const Cluster::Device &meant = cluster.devices[devices[rank] = cost.getDevice(rank)];
    if (!meant.isGpu)
      continue;
    auto found =
        llvm::find_if(spare, [&](int other) { return areAlike(meant, cluster.devices[other]); });
    if (found == spare.end())
      throw Error("too few devices for a mapping: rank " + std::to_string(rank) +
                  " needs a GPU like number " + std::to_string(meant.localId) + " of " +
                  quote(cluster.nodes[meant.node].hostname) +
                  ", and CUDA_VISIBLE_DEVICES leaves no more of those");
    devices[rank] = *found;
    spare.erase(found);
  }
  for (const proto::Program &program : executable.programs())
    for (int rank : program.ranks())
      if (const Cluster::Device &own = cluster.devices[devices[rank]];
          own.isGpu && own.figures.memoryBytes < static_cast<double>(getPeakBytes(program)))
        throw Error("no mapping: rank " + std::to_string(rank) + " needs " +
                    std::to_string(getPeakBytes(program)) +
                    " bytes of memory, which is more than its GPU has");
  llvm::append_range(devices, spare);
  return devices;
}

Mapping mapRanks(const proto::Executable &executable, const Cluster &cluster) {
  Traffic traffic = findTraffic(executable);
  std::vector<int> usable = findUsableDevices(cluster);
  auto numRanks = static_cast<int>(traffic.size());
  std::string which =
      usable.size() < cluster.devices.size() ? " that CUDA_VISIBLE_DEVICES leaves" : "";
  Mapping mapping{cluster.nodes};
  bool keepsKinds = isMixed(executable) || !executable.strategy().shares().empty();
  if (cluster.hasGpus() && keepsKinds) {
    usable = matchKinds(executable, cluster, usable);
  } else if (cluster.hasGpus()) {
    int64_t peak = 0;
    for (const proto::Program &program : executable.programs())
      peak = std::max(peak, getPeakBytes(program));
    if (std::erase_if(usable, [&](int device) {
          return cluster.devices[device].figures.memoryBytes < static_cast<double>(peak);
        }) > 0)
      which += " with the " + std::to_string(peak) + " bytes of memory that a rank needs";
  } else if (numRanks <= std::ssize(usable)) {
    // Ranks divide the cores as the cost model has it. A node's only CPU is no core.
    CostModel cost(cluster, numRanks);
    usable.resize(numRanks);
    for (int rank = 0; rank < numRanks; ++rank)
      usable[rank] = cost.getDevice(rank);
    if (cluster.devices.size() > cluster.nodes.size())
      mapping.coresPerRank =
          static_cast<int>(cluster.devices.size() / std::max(traffic.size(), cluster.nodes.size()));
  }
  if (std::ssize(usable) < numRanks)
    throw Error("too few devices for a mapping: the mesh has " + std::to_string(numRanks) +
                " ranks, and the cluster " + std::to_string(usable.size()) + " devices" + which);
  for (int device : placeRanks(traffic, cluster, usable, keepsKinds))
    mapping.places.push_back({cluster.devices[device].node, cluster.devices[device].localId});
  return mapping;
}

} // namespace autopar
