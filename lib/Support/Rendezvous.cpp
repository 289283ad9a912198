#include "autopar/Support/Rendezvous.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>
#include <vector>

namespace autopar {

std::optional<std::string> DeadlockFinder::findDeadlock(int numParticipants) {
  std::vector<std::optional<Rendezvous>> places(numParticipants);
  auto findAbsent = [&](const Rendezvous &rendezvous) -> std::optional<int> {
    for (int member : rendezvous.members)
      if (const std::optional<Rendezvous> &other = places[member];
          !other || other->round != rendezvous.round || other->identity != rendezvous.identity)
        return member;
    return std::nullopt;
  };

  // How many members are at each open rendezvous, by its first member, round and identity.
  std::map<std::tuple<int, int, std::string_view>, size_t> arrivals;
  // The last member to arrive frees all. A participant that is free is at no rendezvous.
  std::vector<int> free(numParticipants);
  std::iota(free.rbegin(), free.rend(), 0);
  while (!free.empty()) {
    int participant = free.back();
    free.pop_back();
    places[participant] = advance(participant);
    if (!places[participant])
      continue;
    auto [identity, round, members] = *places[participant];
    auto count = arrivals.try_emplace({members.front(), round, identity}).first;
    if (++count->second < members.size())
      continue;
    arrivals.erase(count);
    for (int member : members) {
      places[member].reset();
      free.push_back(member);
    }
  }

  auto stuck = std::ranges::find_if(places, [](const auto &at) { return at.has_value(); });
  if (stuck == places.end())
    return std::nullopt;
  return describeDeadlock(
      static_cast<int>(stuck - places.begin()),
      [&](int participant) { return describeParticipant(participant); },
      [&](int participant) -> std::optional<Blockage> {
        if (!places[participant])
          return std::nullopt;
        return Blockage{describeRendezvous(participant), findAbsent(*places[participant]).value()};
      });
}

std::string describeDeadlock(int participant, const std::function<std::string(int)> &getName,
                             const std::function<std::optional<Blockage>(int)> &getBlockage) {
  std::vector<std::string> hops;
  std::map<int, size_t> hopOf;
  while (hopOf.emplace(participant, hops.size()).second) {
    std::optional<Blockage> blockage = getBlockage(participant);
    if (!blockage)
      return hops.back() + "\n  " + getName(participant) + " has finished";
    hops.push_back("\n  " + getName(participant) + " waits for " + getName(blockage->awaited) +
                   " at " + blockage->place);
    participant = blockage->awaited;
  }
  std::string text;
  for (const std::string &hop : std::span(hops).subspan(hopOf[participant]))
    text += hop;
  return text;
}

} // namespace autopar
