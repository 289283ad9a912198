#include "autopar/Strategy/Mapping.h"

#include "Support/JsonPlace.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

namespace autopar {

std::string printMapping(const Mapping &mapping) {
  using Json = nlohmann::ordered_json;
  std::map<int, Json> ranks;
  for (size_t rank = 0; rank < mapping.places.size(); ++rank)
    ranks[mapping.places[rank].node][std::to_string(rank)] = {mapping.places[rank].device};
  std::string text;
  for (const auto &[number, own] : ranks) {
    const auto &[hostname, address, port] = mapping.nodes[number];
    text += (text.empty() ? "[" : ",\n ") +
            Json{{"hostname", hostname}, {"addr", address}, {"port", port}, {"ranks", own}}.dump();
  }
  return text + "]\n";
}

static Mapping readMapping(const JsonPlace &root) {
  Mapping mapping;
  std::map<int64_t, Mapping::Place> places;
  for (const JsonPlace &node : root.getItems()) {
    for (const std::string &key : node["ranks"].getKeys()) {
      JsonPlace own = node["ranks"][key];
      std::optional<int64_t> rank = parseInRange<int64_t>(trim(key), 0);
      if (!rank)
        own.fail("is no rank's number");
      std::vector<JsonPlace> devices = own.isList() ? own.getItems() : std::vector{own};
      if (devices.size() != 1)
        own.fail("must name one device");
      Mapping::Place place = {static_cast<int>(mapping.nodes.size()),
                              devices.front().getCount(0, INT32_MAX)};
      if (!places.emplace(*rank, place).second)
        own.fail("appears twice");
    }
    mapping.nodes.push_back(
        {node["hostname"].getText(), node["addr"].getText(), node["port"].getText()});
  }
  for (int64_t rank = 0; rank < std::max<int64_t>(std::ssize(places), 1); ++rank) {
    if (!places.contains(rank))
      throw Error("rank " + std::to_string(rank) + " has no place");
    mapping.places.push_back(places[rank]);
  }
  return mapping;
}

Mapping parseMapping(std::string_view text, std::string_view origin) {
  return withContext(std::string(origin), [&] {
    nlohmann::json root = parseJson(text);
    return readMapping(JsonPlace(root));
  });
}

std::string printRankFile(const Mapping &mapping) {
  std::string text;
  for (size_t rank = 0; rank < mapping.places.size(); ++rank) {
    const Mapping::Place &place = mapping.places[rank];
    std::string slots = mapping.coresPerRank == 0 ? "*" : std::to_string(place.device);
    if (mapping.coresPerRank > 1)
      slots += "-" + std::to_string(place.device + mapping.coresPerRank - 1);
    text += "rank " + std::to_string(rank) + "=" + mapping.nodes[place.node].hostname +
            " slot=" + slots + "\n";
  }
  return text;
}

std::optional<std::vector<int64_t>> getVisibleGpus() {
  const char *setting = std::getenv("CUDA_VISIBLE_DEVICES");
  if (setting == nullptr)
    return std::nullopt;
  std::vector<int64_t> ids;
  for (std::string_view word : split(setting, ',')) {
    // CUDA ignores what follows a negative number.
    if (word.starts_with('-'))
      break;
    std::optional<int64_t> id = parseInRange<int64_t>(word, 0);
    if (!id)
      throw Error("CUDA_VISIBLE_DEVICES has " + quote(word) +
                  ", but a cluster's GPUs go by their numbers; use those, or unset it");
    ids.push_back(*id);
  }
  return ids;
}

} // namespace autopar
