#include "Groups.h"

#include <algorithm>
#include <set>
#include <sstream>

namespace autopar::nccl {

void append(std::string &list, const Group &group) {
  list += std::to_string(group.number);
  for (int rank : group.ranks)
    list += ' ' + std::to_string(rank);
  list += '\n';
}

std::vector<std::vector<Group>> planSplits(std::span<const std::string> lists) {
  std::set<std::string> lines;
  for (const std::string &list : lists) {
    std::istringstream stream(list);
    for (std::string line; std::getline(stream, line);)
      lines.insert(line);
  }
  std::vector<std::vector<Group>> rounds;
  std::vector<std::set<int>> taken;
  for (const std::string &line : lines) {
    std::istringstream numbers(line);
    Group group;
    numbers >> group.number;
    for (int rank = 0; numbers >> rank;)
      group.ranks.push_back(rank);
    auto isFree = [&](const std::set<int> &ranks) {
      return std::ranges::none_of(group.ranks, [&](int rank) { return ranks.contains(rank); });
    };
    size_t round = std::ranges::find_if(taken, isFree) - taken.begin();
    taken.resize(std::max(taken.size(), round + 1));
    rounds.resize(taken.size());
    taken[round].insert(group.ranks.begin(), group.ranks.end());
    rounds[round].push_back(std::move(group));
  }
  return rounds;
}

} // namespace autopar::nccl
