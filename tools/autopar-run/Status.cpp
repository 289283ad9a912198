#include "Status.h"

#include "Json.h"
#include "autopar/Support/Error.h"

#include <nlohmann/json.hpp>

namespace autopar::run {

constexpr int64_t version = 1;

std::string printStatus(const Status &status) {
  return R"({"autopar_run": )" + std::to_string(version) + R"(, "step": )" +
         std::to_string(status.step) + R"(, "position": )" + std::to_string(status.position) +
         R"(, "data": )" + quoteJson(status.data) + R"(, "order": )" + quoteJson(status.order) +
         R"(, "rates": )" + quoteJson(status.rates) + "}";
}

std::optional<Status> parseStatus(std::string_view text) {
  nlohmann::json root = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  auto hasCount = [&](const char *key) {
    return root[key].is_number_unsigned() && root[key].get<uint64_t>() <= uint64_t{1} << 62;
  };
  if (!root.is_object() || !hasCount("autopar_run"))
    return std::nullopt;
  if (auto found = root["autopar_run"].get<int64_t>(); found > version)
    throw Error("its status has version " + std::to_string(found) +
                ", but this autopar-run reads up to " + std::to_string(version));
  if (!hasCount("step") || !hasCount("position") || !root["data"].is_string() ||
      !root["order"].is_string() || !root["rates"].is_string())
    throw Error("its status is malformed");
  return Status{root["step"], root["position"], root["data"], root["order"], root["rates"]};
}

std::string describeDataChange(const Status &saved, const Status &present) {
  if (saved.data != present.data)
    return "its data was " + saved.data + ", and is now " + present.data;
  if (saved.order != present.order)
    return "it ran with " + saved.order + ", and this run has " + present.order;
  return "";
}

} // namespace autopar::run
