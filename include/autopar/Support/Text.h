#ifndef AUTOPAR_SUPPORT_TEXT_H
#define AUTOPAR_SUPPORT_TEXT_H

#include <charconv>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace autopar {

std::string_view trim(std::string_view text);
/// The trimmed pieces between separators; none if `text` is blank.
std::vector<std::string_view> split(std::string_view text, char separator);
std::string toLower(std::string_view text);
/// The text in single quotes, as messages cite it.
std::string quote(std::string_view text);

/// The number that is all of `text`, if it lies from `lowest` to `highest`.
template <typename Number>
std::optional<Number> parseInRange(std::string_view text, Number lowest,
                                   Number highest = std::numeric_limits<Number>::max()) {
  Number value = 0;
  auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), value);
  bool isNumber = status == std::errc() && end == text.data() + text.size();
  return isNumber && value >= lowest && value <= highest ? std::optional(value) : std::nullopt;
}

/// What `print` gives for each item, with separators in between.
template <typename Items, typename Print = std::identity>
std::string joinWith(const Items &items, std::string_view separator, Print print = {}) {
  std::string text;
  for (std::string_view before; const auto &item : items)
    text.append(std::exchange(before, separator)).append(print(item));
  return text;
}

/// Insertions, deletions, replacements and swaps of neighbours that turn `a` into `b`.
size_t getEditDistance(std::string_view a, std::string_view b);
/// "; did you mean 'x'?" for the candidate nearest to `word`, or "" if there are no candidates.
std::string suggest(std::string_view word, std::span<const std::string> candidates);

/// The word in lower case, if it is one of `words`. Otherwise throws an Error that names `key`.
std::string checkWord(const std::string &key, std::string_view text,
                      const std::vector<std::string> &words);

/// Shell-style matching with `*`, `?` and `[...]`, in which `*` also crosses dots.
bool matchesPattern(const std::string &pattern, const std::string &name);

/// A text file as UTF-8, with no byte-order mark and no lone carriage return. It is in UTF-8, or in
/// what its mark says. Throws Error, also if it is binary.
std::string decodeText(std::string_view bytes);

} // namespace autopar

#endif // AUTOPAR_SUPPORT_TEXT_H
