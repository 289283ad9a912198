#include "Status.h"

#include "Json.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <nlohmann/json.hpp>

namespace autopar::run {

constexpr int64_t version = 2;

std::string printStatus(const Status &status) {
  std::string text = R"({"autopar_run": )" + std::to_string(version);
  for (const auto &[key, count] : {std::pair{"step", status.step},
                                   {"position", status.position},
                                   {"epoch", status.place.epoch},
                                   {"offset", status.place.offset},
                                   {"batch_size", status.batchSize},
                                   {"sample_length", status.sampleLength},
                                   {"epoch_steps", status.epochSteps}})
    text += ", " + quoteJson(key) + ": " + std::to_string(count);
  return text + R"(, "data": )" + quoteJson(status.data) + R"(, "order": )" +
         quoteJson(status.order) + R"(, "rates": )" + quoteJson(status.rates) + "}";
}

/// Version 1 has only the position, and "N samples in batches of B with checksum C". That checksum
/// covers the window length, so only a run with the same length recognizes the data.
static void upgrade(Status &status, const Dataset &data) {
  std::vector<std::string_view> words = split(status.data, ' ');
  std::optional<int64_t> batchSize =
      words.size() > 5 ? parseInRange<int64_t>(words[5], 1) : std::nullopt;
  if (!batchSize || status.data != data.describeAsInVersion1(*batchSize))
    return;
  status.data = data.describe();
  status.place = data.getPlace(status.position);
  status.batchSize = *batchSize;
  status.sampleLength = data.getSampleLength();
  status.epochSteps = data.getNumSamples() / *batchSize;
}

std::optional<Status> parseStatus(std::string_view text, const Dataset &data) {
  nlohmann::json root = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  auto hasCount = [&](const char *key) {
    return root[key].is_number_unsigned() && root[key].get<uint64_t>() <= uint64_t{1} << 62;
  };
  if (!root.is_object() || !hasCount("autopar_run"))
    return std::nullopt;
  auto require = [&](const char *key, bool isText) -> const nlohmann::json & {
    if (isText ? !root[key].is_string() : !hasCount(key))
      throw Error("its status is malformed at " + quote(key));
    return root[key];
  };
  auto getCount = [&](const char *key) { return require(key, /*isText=*/false).get<int64_t>(); };
  auto getText = [&](const char *key) { return require(key, /*isText=*/true).get<std::string>(); };

  int64_t found = getCount("autopar_run");
  if (found > version)
    throw Error("its status has version " + std::to_string(found) +
                ", but this autopar-run reads up to " + std::to_string(version));
  Status status{getCount("step"), getCount("position"), getText("data"), getText("order"),
                getText("rates")};
  if (found < version) {
    upgrade(status, data);
    return status;
  }
  status.place = {getCount("epoch"), getCount("offset")};
  status.batchSize = getCount("batch_size");
  status.sampleLength = getCount("sample_length");
  status.epochSteps = getCount("epoch_steps");
  return status;
}

std::string describeDataChange(const Status &saved, const Status &present, bool isShuffled) {
  if (saved.data != present.data)
    return "its data was " + saved.data + ", and is now " + present.data +
           (saved.batchSize == 0 ? " (an earlier release saved it, so tokens are recognized only "
                                   "with the same window length)"
                                 : "");
  if (saved.order != present.order)
    return "it ran with " + saved.order + ", and this run has " + present.order;
  if (isShuffled && saved.place.offset != 0 &&
      (saved.sampleLength != present.sampleLength ||
       saved.place.offset % present.sampleLength != 0))
    return "it stopped inside a shuffled epoch of windows of " +
           std::to_string(saved.sampleLength) + " tokens, which windows of " +
           std::to_string(present.sampleLength) + " cannot finish without repeating some";
  return "";
}

std::string describeShapeChange(const Status &saved, const Status &present) {
  std::vector<std::string> changes;
  for (const auto &[subject, size] : {std::pair{"the batch size", &Status::batchSize},
                                      {"the window length", &Status::sampleLength}})
    if (saved.*size != present.*size)
      changes.push_back(std::string(subject) + " was " + std::to_string(saved.*size) +
                        ", and is now " + std::to_string(present.*size));
  return joinWith(changes, "; ");
}

} // namespace autopar::run
