#include "autopar/Pipeline/Actions.h"

#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <algorithm>
#include <optional>
#include <sstream>

namespace autopar {

/// The verb of each Action::Kind. A Run has its task's letter instead.
static constexpr std::string_view verbs[] = {"", "send", "recv", "wait", "copy"};

std::string printActions(std::span<const Action> actions) {
  return joinWith(actions, " ", [](const Action &action) {
    if (action.kind == Action::Kind::Run)
      return action.task.str();
    return std::string(verbs[int(action.kind)]) + std::to_string(action.link) + "." +
           std::to_string(action.task.microBatch);
  });
}

static std::optional<Action> parseAction(std::string_view word) {
  size_t digit = word.find_first_of("0123456789"), dot = word.find('.');
  if (digit == 0 || dot == std::string_view::npos || digit > dot)
    return std::nullopt;
  std::string_view verb = word.substr(0, digit);
  std::optional<int> index = parseInRange(word.substr(digit, dot - digit), 0);
  std::optional<int> microBatch = parseInRange(word.substr(dot + 1), 0);
  if (!index || !microBatch)
    return std::nullopt;
  if (size_t kind = std::string_view("FBW").find(verb); verb.size() == 1 && kind < 3)
    return Action{Action::Kind::Run, {TaskKind(kind), *index, *microBatch}};
  if (const auto *found = std::ranges::find(verbs, verb); found != std::end(verbs))
    return Action{Action::Kind(found - verbs), {.microBatch = *microBatch}, *index};
  return std::nullopt;
}

std::vector<Action> parseActions(std::string_view text) {
  std::vector<Action> actions;
  std::istringstream words{std::string(text)};
  for (std::string word; words >> word;) {
    std::optional<Action> action = parseAction(word);
    if (!action)
      throw Error(quote(word) + " is no action: write F, B or W and a chunk, or send, recv, wait " +
                  "or copy and a link, then a dot and a micro-batch, as in 'F0.3' or 'send1.3'");
    actions.push_back(*action);
  }
  return actions;
}

} // namespace autopar
