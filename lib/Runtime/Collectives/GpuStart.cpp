#include "GpuStart.h"

#include <algorithm>
#include <map>

namespace autopar {

/// Gives each rank a GPU of its own, as a position in the list that it sees. A list is UUIDs, one
/// after another, and the ranks that see the same one take its GPUs in turn. Throws Error.
static std::map<int, int> assignGpus(std::span<const std::string> lists,
                                     std::span<const int> gpuRanks) {
  constexpr size_t uuidBytes = GpuStarter::uuidBytes;
  std::map<int, int> positions;
  std::map<std::string_view, size_t> numTaken, owners;
  for (int rank : gpuRanks) {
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
    positions[rank] = static_cast<int>(position);
  }
  return positions;
}

StartedGpu startGpus(World &hosts, const std::vector<int> &gpuRanks, std::optional<int> chosen,
                     double timeoutSeconds) {
  int rank = hosts.getProcess();
  std::unique_ptr<GpuStarter> starter;
  std::string list, id;
  hosts.together("start-up", [&] {
    if (!std::ranges::binary_search(gpuRanks, rank))
      return;
    starter = createGpuStarter();
    list = starter->listGpus(chosen);
  });
  std::map<int, int> positions = assignGpus(hosts.gather(list, "start-up"), gpuRanks);
  int ordinal = chosen.value_or(positions[rank]);
  StartedGpu gpu{starter ? std::optional(ordinal) : std::nullopt};
  if (gpuRanks.size() == 1)
    return gpu;
  hosts.together("start-up", [&] {
    if (!starter)
      return;
    auto &wire = static_cast<WireTransport &>(*hosts.getTransports().front());
    gpu.transport = starter->open(ordinal, wire, gpuRanks, timeoutSeconds);
    if (rank == gpuRanks.front())
      id = starter->createId();
  });
  id = hosts.gather(id, "start-up")[gpuRanks.front()];
  if (starter)
    gpu.transport->abortOnError([&] { starter->join(*gpu.transport, id); });
  return gpu;
}

} // namespace autopar
