#include "WeightNames.h"

#include "autopar/Support/Text.h"

#include <algorithm>
#include <map>
#include <set>

namespace autopar {
namespace {

/// A name without the wrappers' parts, and how many times `module.` stood in front of it.
struct BareName {
  std::string rest;
  int depth = 0;

  auto operator<=>(const BareName &) const = default;
};

BareName unwrap(std::string_view name) {
  BareName bare;
  for (size_t dot = 0; (dot = name.find('.')) != std::string_view::npos;
       name.remove_prefix(dot + 1)) {
    std::string_view part = name.substr(0, dot + 1);
    if (part == "module." && bare.rest.empty())
      ++bare.depth;
    else if (part != "_orig_mod." && part != "_checkpoint_wrapped_module." &&
             part != "_fsdp_wrapped_module.")
      bare.rest += part;
  }
  bare.rest += name;
  return bare;
}

} // namespace

std::vector<int> matchNames(std::span<const std::string> given,
                            std::span<const std::string> known) {
  std::map<std::string_view, int> exact;
  std::map<BareName, int> bare;
  std::set<int> knownDepths;
  for (int index = 0; const std::string &name : known) {
    exact[name] = index;
    knownDepths.insert(bare.try_emplace(unwrap(name), index++).first->first.depth);
  }
  std::vector<BareName> names;
  std::ranges::transform(given, std::back_inserter(names), unwrap);

  // A model may have a child that is called `module`, so one name alone does not show how many
  // wrappers there are. The difference in depth that explains the most names comes first.
  std::map<int, int> votes;
  for (const BareName &name : names)
    for (int depth : knownDepths)
      if (bare.contains({name.rest, depth}))
        ++votes[name.depth - depth];
  std::vector<std::pair<int, int>> shifts(votes.begin(), votes.end());
  std::ranges::stable_sort(shifts, {}, [](std::pair<int, int> shift) {
    return std::pair(-shift.second, std::abs(shift.first));
  });

  std::vector<int> matches(given.size(), -1);
  std::set<int> claimed;
  for (auto [shift, count] : shifts) {
    for (size_t i = 0; i < given.size(); ++i) {
      auto found = bare.find({names[i].rest, names[i].depth - shift});
      if (matches[i] >= 0 || found == bare.end())
        continue;
      auto same = shift == 0 ? exact.find(given[i]) : exact.end();
      if (int index = same != exact.end() ? same->second : found->second; !claimed.contains(index))
        matches[i] = index;
    }
    claimed.insert(matches.begin(), matches.end());
  }
  return matches;
}

std::string listNames(std::span<const std::string> names, size_t limit) {
  std::string text = joinWith(names.first(std::min(limit, names.size())), ", ", quote);
  return names.size() > limit ? text + " and " + std::to_string(names.size() - limit) + " more"
                              : text;
}

} // namespace autopar
