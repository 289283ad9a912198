#include "autopar/Support/Rendezvous.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <vector>

namespace autopar {

std::optional<std::string> Rendezvous::findDeadlock(int numNodes) {
  std::vector<std::optional<Meeting>> meetings(numNodes);
  auto findAbsent = [&](const Meeting &meeting) -> std::optional<int> {
    for (int member : meeting.members)
      if (const std::optional<Meeting> &other = meetings[member];
          !other || other->round != meeting.round || other->identity != meeting.identity)
        return member;
    return std::nullopt;
  };

  // The last member to arrive frees all. A node that is free is at no meeting.
  std::vector<int> free(numNodes);
  std::iota(free.rbegin(), free.rend(), 0);
  while (!free.empty()) {
    int node = free.back();
    free.pop_back();
    meetings[node] = advance(node);
    if (!meetings[node] || findAbsent(*meetings[node]))
      continue;
    for (std::span<const int> members = meetings[node]->members; int member : members) {
      meetings[member].reset();
      free.push_back(member);
    }
  }

  auto stuck = std::ranges::find_if(meetings, [](const auto &at) { return at.has_value(); });
  if (stuck == meetings.end())
    return std::nullopt;
  return describeDeadlock(
      static_cast<int>(stuck - meetings.begin()), [&](int node) { return describeNode(node); },
      [&](int node) -> std::optional<Blockage> {
        if (!meetings[node])
          return std::nullopt;
        return Blockage{describeMeeting(node), findAbsent(*meetings[node]).value()};
      });
}

std::string describeDeadlock(int node, const std::function<std::string(int)> &getName,
                             const std::function<std::optional<Blockage>(int)> &getBlockage) {
  std::vector<std::string> hops;
  std::map<int, size_t> hopOfNode;
  while (hopOfNode.emplace(node, hops.size()).second) {
    std::optional<Blockage> blockage = getBlockage(node);
    if (!blockage)
      return hops.back() + "\n  " + getName(node) + " has finished";
    hops.push_back("\n  " + getName(node) + " waits for " + getName(blockage->awaited) + " at " +
                   blockage->place);
    node = blockage->awaited;
  }
  std::string text;
  for (const std::string &hop : std::span(hops).subspan(hopOfNode[node]))
    text += hop;
  return text;
}

} // namespace autopar
