#ifndef AUTOPAR_SUPPORT_TEXT_H
#define AUTOPAR_SUPPORT_TEXT_H

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace autopar {

std::string_view trim(std::string_view text);
/// The trimmed pieces between separators; none if `text` is blank.
std::vector<std::string_view> split(std::string_view text, char separator);
std::string toLower(std::string_view text);
/// The text in single quotes, as messages cite it.
std::string quote(std::string_view text);

/// "; did you mean 'x'?" for the candidate nearest to `word`, or "" if there are no candidates.
std::string suggest(std::string_view word, std::span<const std::string> candidates);

/// The word in lower case, if it is one of `words`. Otherwise throws an Error that names `key`.
std::string checkWord(const std::string &key, std::string_view text,
                      const std::vector<std::string> &words);

/// Shell-style matching with `*`, `?` and `[...]`, in which `*` also crosses dots.
bool matchesPattern(const std::string &pattern, const std::string &name);

} // namespace autopar

#endif // AUTOPAR_SUPPORT_TEXT_H
