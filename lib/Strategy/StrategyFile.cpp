#include "autopar/Strategy/StrategyFile.h"

#include "Fleet/Settings.h"
#include "Keys.h"
#include "Support/JsonText.h"
#include "autopar/Core/File.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Limits.h"
#include "autopar/Support/Text.h"

namespace autopar {

/// Finds bad values and conflicts while the file's name is still known. The stand-in for the
/// optimizer suits every other key.
static void checkTranslation(const std::string &text) {
  parseStrategy(text, "as autopar's strategy", [](proto::Strategy &strategy) {
    if (strategy.has_optimizer())
      return;
    strategy.mutable_optimizer()->set_type("sgd");
    strategy.mutable_optimizer()->set_momentum(0.9);
  });
}

StrategyFile translateFleetStrategy(std::string_view bytes, const std::string &origin,
                                    std::optional<int64_t> numRanks) {
  if (numRanks)
    checkCount("devices", *numRanks, 1, Mesh::maxRanks);
  return withContext(origin, [&] {
    if (std::ssize(bytes) > maxFleetBytes)
      throw Error("Fleet's strategy is larger than the limit of 1 MiB");
    fleet::Settings settings(fleet::parseEntries(decodeText(bytes)));
    settings.refuse("a_sync", fleet::noServers);
    // Fleet also writes a_sync_configs when a script turns a_sync off.
    if (settings.has("a_sync") && !settings.isOn("a_sync"))
      settings.warn("a_sync_configs", fleet::noServers);
    else
      settings.refuse("a_sync_configs", fleet::noServers);

    nlohmann::json strategy = nlohmann::json::object();
    fleet::translateParallelism(settings, numRanks, strategy);
    fleet::translateAmp(settings, strategy);
    fleet::translateTraining(settings, strategy);
    settings.checkRefusals();
    StrategyFile file{dumpJson(strategy), /*isFleet=*/true, settings.getWarnings()};
    checkTranslation(file.text);
    for (std::string &warning : file.warnings)
      warning.insert(0, origin + ": ");
    return file;
  });
}

StrategyFile readFleetStrategy(const std::string &path, std::optional<int64_t> numRanks) {
  return translateFleetStrategy(readFile(path, maxFleetBytes), path, numRanks);
}

StrategyFile readStrategyFile(const std::string &path, std::optional<int64_t> numRanks) {
  std::string bytes = readFile(path, maxSettingsBytes);
  std::string text = withContext(path, [&] { return decodeText(bytes); });
  if (trim(text).empty())
    throw Error(path + ": the strategy's file is empty; write {} for the defaults");
  if (fleet::startsLikeFleet(text))
    return translateFleetStrategy(bytes, path, numRanks);
  return {std::move(text)};
}

} // namespace autopar
