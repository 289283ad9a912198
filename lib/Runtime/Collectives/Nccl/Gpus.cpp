#include "Gpus.h"

#include "autopar/Support/Error.h"

#include <algorithm>
#include <map>

namespace autopar::nccl {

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

} // namespace autopar::nccl
