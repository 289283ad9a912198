#include "JsonText.h"

#include "autopar/Support/Error.h"
#include "autopar/Support/Limits.h"
#include "autopar/Support/Text.h"

#include <cmath>
#include <set>

namespace autopar {
namespace {

using Json = nlohmann::json;

/// Checks for repeated keys and deep nesting in a separate pass, since the parser that takes a
/// callback is quadratic in a list's length.
class Checker final : public Json::json_sax_t {
public:
  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const string_t &) override { return true; }
  bool string(string_t &) override { return true; }
  bool binary(binary_t &) override { return true; }
  bool start_object(size_t) override { return enter(); }
  bool end_object() override { return leave(); }
  bool start_array(size_t) override { return enter(); }
  bool end_array() override { return leave(); }

  bool key(string_t &name) override {
    levels.back().current = name;
    if (!levels.back().keys.insert(name).second)
      throw Error("key " + quote(getPath()) + " appears twice");
    return true;
  }

  bool parse_error(size_t, const std::string &, const Json::exception &error) override {
    constexpr size_t longestReason = 400;
    std::string path = getPath();
    std::string_view reason = error.what();
    throw Error("invalid JSON" + (path.empty() ? "" : " near key " + quote(path)) + ": " +
                std::string(reason.substr(reason.find("] ") + 2, longestReason)));
  }

private:
  /// An open object, or an open list, which has no keys.
  struct Level {
    std::set<std::string> keys;
    std::string current;
  };

  bool enter() {
    if (levels.size() == maxJsonDepth)
      throw Error("the JSON is nested more deeply than the limit of " +
                  std::to_string(maxJsonDepth) + " levels");
    levels.emplace_back();
    return true;
  }

  bool leave() {
    levels.pop_back();
    return true;
  }

  std::string getPath() const {
    std::string path;
    for (const Level &level : levels)
      if (!level.keys.empty())
        path += (path.empty() ? "" : ".") + level.current;
    return path;
  }

  std::vector<Level> levels;
};

} // namespace

Json parseJson(std::string_view bytes) {
  std::string text = decodeText(bytes);
  Checker checker;
  Json::sax_parse(text, &checker);
  return Json::parse(text);
}

static void makeIntegers(Json &value) {
  if (value.is_structured())
    for (Json &item : value)
      makeIntegers(item);
  else if (value.is_number_float())
    if (auto number = value.get<double>();
        std::trunc(number) == number && std::abs(number) < 0x1p63)
      value = static_cast<int64_t>(number);
}

std::string dumpJson(Json value, int indent) {
  makeIntegers(value);
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

} // namespace autopar
