#include "FileLists.h"

#include <algorithm>

namespace autopar::run {

std::vector<std::string> spreadFileLists(const std::vector<std::string> &words,
                                         const std::vector<Flag> &flags,
                                         const std::set<std::string> &lists) {
  // For each word, the flag to put in front of it, or "".
  std::vector<std::string> owners(words.size());
  std::string list;
  bool hasOperand = false;
  for (size_t i = 0; i < words.size(); ++i) {
    if (!words[i].starts_with('-')) {
      owners[i] = list;
      hasOperand |= list.empty();
      continue;
    }
    std::string name = words[i].substr(0, words[i].find('='));
    list = lists.contains(name) ? name : "";
    if (auto flag = std::ranges::find(flags, words[i], &Flag::name);
        flag != flags.end() && !flag->value.empty())
      ++i;
  }
  if (auto first = std::ranges::find_if_not(owners, &std::string::empty);
      !hasOperand && first != owners.end())
    std::prev(std::find(first, owners.end(), ""))->clear();

  std::vector<std::string> spread;
  for (size_t i = 0; i < words.size(); ++i) {
    if (!owners[i].empty())
      spread.push_back(owners[i]);
    spread.push_back(words[i]);
  }
  return spread;
}

} // namespace autopar::run
