#include "Status.h"

#include "Json.h"
#include "autopar/Support/Error.h"

namespace autopar::run {

constexpr int64_t version = 1;

std::string printStatus(const Status &status) {
  return R"({"autopar_run": )" + std::to_string(version) + R"(, "step": )" +
         std::to_string(status.step) + R"(, "position": )" + std::to_string(status.position) +
         R"(, "data": )" + quoteJson(status.data) + R"(, "order": )" + quoteJson(status.order) +
         R"(, "rates": )" + quoteJson(status.rates) + "}";
}

std::optional<Status> parseStatus(std::string_view text) {
  std::optional<int64_t> found = findJsonCount(text, "/autopar_run");
  if (!found)
    return std::nullopt;
  if (*found > version)
    throw Error("its status has version " + std::to_string(*found) +
                ", but this autopar-run reads up to " + std::to_string(version));
  auto step = findJsonCount(text, "/step"), position = findJsonCount(text, "/position");
  auto data = findJsonString(text, "/data"), order = findJsonString(text, "/order"),
       rates = findJsonString(text, "/rates");
  if (!step || !position || !data || !order || !rates)
    throw Error("its status is malformed");
  return Status{*step, *position, *data, *order, *rates};
}

std::string describeDataChange(const Status &saved, const Status &present) {
  if (saved.data != present.data)
    return "its data was " + saved.data + ", and is now " + present.data;
  if (saved.order != present.order)
    return "it ran with " + saved.order + ", and this run has " + present.order;
  return "";
}

} // namespace autopar::run
