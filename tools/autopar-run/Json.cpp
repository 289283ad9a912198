#include "Json.h"

#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

namespace autopar::run {

using Json = nlohmann::json;

std::string quoteJson(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string printJson(double value) {
  if (!std::isfinite(value))
    return std::isnan(value) ? R"("nan")" : value > 0 ? R"("inf")" : R"("-inf")";
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

} // namespace autopar::run
