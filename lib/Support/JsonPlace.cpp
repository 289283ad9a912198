#include "JsonPlace.h"

#include "autopar/Support/ByteSize.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

namespace autopar {

void JsonPlace::fail(const std::string &message) const {
  throw Error((path.empty() ? "the file" : quote(path)) + " " + message);
}

void JsonPlace::expected(const std::string &kind) const {
  if (!isPresent())
    fail("is missing; it must be " + kind);
  fail("must be " + kind + ", not " +
       (value->is_structured() ? std::string("an ") + value->type_name() : value->dump()));
}

std::vector<std::string> JsonPlace::getKeys() const {
  if (!isPresent() || !value->is_object())
    expected("an object");
  std::vector<std::string> keys;
  for (auto item = value->begin(); item != value->end(); ++item)
    keys.push_back(item.key());
  return keys;
}

JsonPlace JsonPlace::operator[](std::string_view key) const {
  JsonPlace member(nullptr, (path.empty() ? "" : path + ".") + std::string(key));
  for (const std::string &own : isPresent() ? getKeys() : std::vector<std::string>()) {
    if (own.size() < key.size() || toLower(trim(own)) != toLower(trim(key)))
      continue;
    if (member.value != nullptr)
      member.fail("appears twice");
    member.value = &value->at(own);
  }
  return member;
}

/// Whether the two differ only by separators, a unit at the end, or a typo.
static bool isNearMiss(std::string key, std::string known) {
  for (std::string *word : {&key, &known})
    std::erase_if(*word,
                  [](unsigned char letter) { return letter < 128 && !std::isalnum(letter); });
  for (const char *unit : {"gb", "gib", "mb", "bytes", "gbs", "gbps", "ms", "us"})
    if (key == known + unit)
      return true;
  size_t slips = known.size() < 8 ? 1 : 2;
  return key.size() <= known.size() + slips && getEditDistance(key, known) <= slips;
}

void JsonPlace::checkSpelling(const std::vector<std::string> &used) const {
  if (!isPresent() || !value->is_object())
    return;
  for (const std::string &own : getKeys()) {
    std::string key = toLower(trim(own));
    if (std::ranges::count(used, key) == 0 &&
        std::ranges::any_of(used, [&](const std::string &known) { return isNearMiss(key, known); }))
      fail("has the unknown key " + quote(own) + suggest(key, used));
  }
}

std::vector<JsonPlace> JsonPlace::getItems() const {
  if (isPresent() && !isList())
    expected("a list");
  std::vector<JsonPlace> items;
  for (size_t i = 0; isPresent() && i < value->size(); ++i)
    items.push_back({&value->at(i), path + "[" + std::to_string(i) + "]"});
  return items;
}

std::string JsonPlace::getText(std::string_view otherwise) const {
  if (!isPresent())
    return std::string(otherwise);
  if (!isString() && !value->is_number())
    expected("a string");
  return isString() ? std::string(trim(value->get_ref<const std::string &>())) : value->dump();
}

std::optional<double> JsonPlace::findNumber() const {
  if (!isPresent() || (isString() && getText().empty()))
    return std::nullopt;
  double number = value->is_number() ? value->get<double>() : NAN;
  if (std::string text = isString() ? getText() : ""; !text.empty())
    if (*std::from_chars(text.data(), text.data() + text.size(), number).ptr != '\0')
      number = NAN;
  if (!std::isfinite(number) || number < 0)
    expected("a number that is not negative");
  return number;
}

double JsonPlace::getPositive(std::optional<double> otherwise) const {
  double number = findNumber().value_or(0);
  if (number == 0 && otherwise)
    return *otherwise;
  // The bounds keep times finite, and sizes within 64 bits.
  if (number < 1e-6 || number > 1e9)
    expected("a number from 1e-6 to 1e9");
  return number;
}

double JsonPlace::getBytes(double unit) const {
  std::string text = isString() ? getText() : "";
  if (text.empty() || !std::isalpha(static_cast<unsigned char>(text.back())))
    return getPositive() * unit;
  auto bytes = static_cast<double>(parseByteSize(text, quote(path)));
  if (bytes < 1 || bytes > 1e9 * unit)
    expected("a positive size that a device may have");
  return bytes;
}

int64_t JsonPlace::getCount(int64_t lowest, int64_t highest) const {
  double number = findNumber().value_or(-1);
  if (number != std::trunc(number) || number < static_cast<double>(lowest) ||
      number > static_cast<double>(highest))
    expected("a whole number from " + std::to_string(lowest) + " to " + std::to_string(highest));
  return static_cast<int64_t>(number);
}

} // namespace autopar
