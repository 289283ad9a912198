#include "autopar/Support/Text.h"

#include "autopar/Support/Error.h"

#include <algorithm>
#include <cctype>
#include <fnmatch.h>
#include <numeric>

namespace autopar {

std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  size_t first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos)
    return {};
  return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  if (trim(text).empty())
    return pieces;
  for (size_t end = 0; (end = text.find(separator)) != std::string_view::npos;) {
    pieces.push_back(trim(text.substr(0, end)));
    text.remove_prefix(end + 1);
  }
  pieces.push_back(trim(text));
  return pieces;
}

std::string toLower(std::string_view text) {
  std::string result(text);
  for (char &letter : result)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return result;
}

/// No name or path is longer, and a wrong file must not become a message of its own size.
static constexpr size_t longestCited = 4096;

std::string quote(std::string_view text) {
  return "'" + std::string(text.substr(0, longestCited)) +
         (text.size() > longestCited ? "...'" : "'");
}

size_t getEditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> older(b.size() + 1), previous(b.size() + 1), row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(previous);
    previous.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      size_t replaced = previous[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      row[j] = std::min({previous[j] + 1, row[j - 1] + 1, replaced});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], older[j - 2] + 1);
    }
  }
  return row.back();
}

std::string suggest(std::string_view word, std::span<const std::string> candidates) {
  if (candidates.empty())
    return "";
  std::string lower = toLower(word.substr(0, longestCited));
  auto nearest = std::ranges::min_element(candidates, {}, [&](const std::string &candidate) {
    return getEditDistance(lower, toLower(candidate));
  });
  return "; did you mean " + quote(*nearest) + "?";
}

std::string checkWord(const std::string &key, std::string_view text,
                      const std::vector<std::string> &words) {
  std::string word = toLower(trim(text));
  if (std::ranges::find(words, word) == words.end())
    throw Error("unknown " + key + " " + quote(text) + suggest(word, words));
  return word;
}

bool matchesPattern(const std::string &pattern, const std::string &name) {
  return fnmatch(pattern.c_str(), name.c_str(), FNM_NOESCAPE) == 0;
}

} // namespace autopar
