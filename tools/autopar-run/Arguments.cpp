#include "Arguments.h"

#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace autopar::run {

Arguments::Arguments(std::span<const std::string> words, std::span<const Flag> flags) {
  std::vector<std::string> names;
  for (const Flag &flag : flags)
    names.push_back(flag.name);
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string &word = words[i];
    if (!word.starts_with('-')) {
      if (has(""))
        throw Error("unexpected argument " + quote(word) + "; see --help");
      values[""] = {word};
      continue;
    }
    size_t equals = word.find('=');
    std::string name = word == "-h" ? "--help" : word.substr(0, equals);
    auto flag = std::ranges::find(flags, name, &Flag::name);
    if (flag == flags.end())
      throw Error("unknown option " + quote(name) + suggest(name, names));
    std::string value;
    bool takesValue = !flag->value.empty();
    if (equals != std::string::npos)
      value = word.substr(equals + 1);
    else if (takesValue && i + 1 < words.size() && !words[i + 1].starts_with("--"))
      value = words[++i];
    if (value.empty() == takesValue)
      throw Error(name + (takesValue ? " needs a value" : " takes no value"));
    if (has(name) && !flag->repeats)
      throw Error(name + " is given twice");
    values[name].push_back(value);
  }
}

std::string Arguments::getText(const std::string &name) const {
  return has(name) ? values.at(name).front() : "";
}

std::vector<std::string> Arguments::getAll(const std::string &name) const {
  return has(name) ? values.at(name) : std::vector<std::string>();
}

template <typename T>
static bool parseWhole(const std::string &text, T &value) {
  auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), value);
  return status == std::errc() && *end == '\0';
}

std::optional<int64_t> Arguments::getCount(const std::string &name, int64_t lowest,
                                           int64_t highest) const {
  if (!has(name))
    return std::nullopt;
  std::string start = name + " is " + quote(getText(name)) + "; it must be ";
  int64_t value = 0;
  if (!parseWhole(getText(name), value) || value < lowest)
    throw Error(start + (lowest > 0 ? "a positive whole number" : "a whole number, 0 or more"));
  if (value > highest)
    throw Error(start + "at most " + std::to_string(highest));
  return value;
}

std::optional<double> Arguments::getNumber(const std::string &name) const {
  if (!has(name))
    return std::nullopt;
  double value = 0;
  if (!parseWhole(getText(name), value) || !std::isfinite(value) || value < 0)
    throw Error(name + " is " + quote(getText(name)) + "; it must be a finite number, 0 or more");
  return value;
}

std::optional<int> Arguments::getChoice(const std::string &name,
                                        const std::vector<std::string> &choices) const {
  return has(name) ? std::optional(findChoice(name, getText(name), choices)) : std::nullopt;
}

int findChoice(const std::string &subject, std::string_view word,
               const std::vector<std::string> &choices) {
  auto choice = std::ranges::find(choices, toLower(word));
  if (choice == choices.end())
    throw Error(subject + " is " + quote(word) + "; it must be " + listAlternatives(choices));
  return static_cast<int>(choice - choices.begin());
}

std::string listAlternatives(const std::vector<std::string> &words) {
  std::string text;
  for (size_t i = 0; i < words.size(); ++i)
    text += (i == 0 ? "" : i + 1 == words.size() ? " or " : ", ") + words[i];
  return text;
}

} // namespace autopar::run
