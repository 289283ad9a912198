#include "autopar/Support/Limits.h"

#include "autopar/Support/Error.h"

#include <algorithm>
#include <cctype>
#include <string>
#include <unordered_map>

namespace autopar {

/// The place of the closing quote of the string that opens at `at`.
static size_t skipString(std::string_view text, size_t at) {
  for (++at; at < text.size() && text[at] != '"' && text[at] != '\n'; ++at)
    if (text[at] == '\\')
      ++at;
  return at;
}

/// The alias that starts the text, with its sigil: "#loc3".
static std::string_view getAlias(std::string_view text) {
  const auto *end = std::find_if_not(text.begin() + 1, text.end(), [](unsigned char letter) {
    return std::isalnum(letter) || letter == '_' || letter == '$' || letter == '.';
  });
  return {text.begin(), end};
}

void checkProgramDepth(std::string_view text, std::string_view origin) {
  if (text.starts_with("ML\xEFR"))
    return;
  // An alias is as deep as its definition, so a chain of them nests too.
  std::unordered_map<std::string_view, size_t> aliases;
  size_t *defined = nullptr;
  std::string open;
  size_t signs = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    char letter = text[at];
    size_t inner = 0;
    if (letter == '"') {
      at = skipString(text, at);
    } else if (text.substr(at).starts_with("//")) {
      at = std::min(text.find_first_of("\r\n", at), text.size());
      continue;
    } else if (std::string_view("([{<").find(letter) != std::string_view::npos) {
      open += letter;
    } else if (letter == ')' || letter == ']' || letter == '}') {
      // A '<' that is still open was a comparison.
      open.resize(std::min(open.find_last_not_of('<'), open.size()));
    } else if (letter == '>' && open.ends_with('<') && text[at - 1] != '-') {
      open.pop_back();
    } else if (letter == '#' || letter == '!') {
      std::string_view alias = getAlias(text.substr(at));
      at += alias.size() - 1;
      size_t next = text.find_first_not_of(" \t\r\n", at + 1);
      if (open.empty() && next < text.size() && text[next] == '=')
        defined = &aliases[alias];
      else if (auto found = aliases.find(alias); found != aliases.end())
        inner = found->second;
    } else if (letter == '\n' && open.empty() && at + 1 < text.size() &&
               std::isalpha(static_cast<unsigned char>(text[at + 1]))) {
      defined = nullptr;
    }
    // In an affine expression each sign is a level.
    if (!std::isspace(static_cast<unsigned char>(letter)))
      signs = letter == '-' ? signs + 1 : 0;
    size_t depth = open.size() + inner + signs;
    if (defined != nullptr)
      *defined = std::max(*defined, depth);
    if (depth > maxProgramDepth)
      throw Error(std::string(origin) + ":" +
                  std::to_string(std::ranges::count(text.substr(0, at), '\n') + 1) +
                  ": the program is nested more deeply than the limit of " +
                  std::to_string(maxProgramDepth) + " levels");
  }
}

} // namespace autopar
