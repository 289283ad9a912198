#include "CommandLine.h"

#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <algorithm>
#include <charconv>

namespace autopar {

std::string Arguments::getText(const std::string &name, const std::string &otherwise) const {
  return has(name) ? values.at(name).front() : otherwise;
}

std::vector<std::string> Arguments::getAll(const std::string &name) const {
  return has(name) ? values.at(name) : std::vector<std::string>();
}

std::vector<std::string> Arguments::getList(const std::string &name) const {
  std::vector<std::string> items;
  for (const std::string &value : getAll(name))
    for (std::string_view item : split(value, ','))
      items.emplace_back(item);
  return items;
}

std::optional<int64_t> Arguments::getCount(const std::string &name, int64_t lowest,
                                           int64_t highest) const {
  if (!has(name))
    return std::nullopt;
  std::string text = getText(name), start = name + " is " + quote(text) + "; it must be ";
  // CLI11's own conversions would read 010 as 8, and clamp a number that is out of range.
  int64_t value = 0;
  auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (*end != '\0')
    status = std::errc::invalid_argument;
  if (value > highest || (status == std::errc::result_out_of_range && text[0] != '-'))
    throw Error(start + "at most " + std::to_string(highest));
  if (status != std::errc() || value < lowest)
    throw Error(start + (lowest == 1 ? "a positive whole number"
                                     : "a whole number, " + std::to_string(lowest) + " or more"));
  return value;
}

std::optional<double> Arguments::getNumber(const std::string &name) const {
  if (!has(name))
    return std::nullopt;
  std::optional<double> value = parseInRange<double>(getText(name), 0);
  if (!value)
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

} // namespace autopar
