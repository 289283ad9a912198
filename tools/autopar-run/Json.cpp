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

static Json find(std::string_view text, const std::string &pointer) {
  Json root = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  Json::json_pointer place(pointer);
  return root.contains(place) ? std::move(root[place]) : Json();
}

std::optional<std::string> findJsonString(std::string_view text, const std::string &pointer) {
  Json value = find(text, pointer);
  return value.is_string() ? std::optional(value.get<std::string>()) : std::nullopt;
}

std::optional<int64_t> findJsonCount(std::string_view text, const std::string &pointer) {
  Json value = find(text, pointer);
  if (!value.is_number_unsigned() || value.get<uint64_t>() > uint64_t{1} << 62)
    return std::nullopt;
  return value.get<int64_t>();
}

} // namespace autopar::run
