#ifndef AUTOPAR_TOOLS_RUN_ARGUMENTS_H
#define AUTOPAR_TOOLS_RUN_ARGUMENTS_H

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace autopar::run {

struct Flag {
  std::string name;
  /// What the help calls its value; empty if it takes none.
  std::string value;
  std::string help;
  bool repeats = false;
};

/// A command line of flags and one other word, which has the empty name. Every refusal is an Error
/// that names the flag.
class Arguments {
public:
  Arguments(std::span<const std::string> words, std::span<const Flag> flags);

  bool has(const std::string &name) const { return values.contains(name); }
  /// Empty if the flag is absent.
  std::string getText(const std::string &name) const;
  std::vector<std::string> getAll(const std::string &name) const;
  /// A whole number from `lowest`, which is 0 or 1, up to `highest`.
  std::optional<int64_t> getCount(const std::string &name, int64_t lowest,
                                  int64_t highest = int64_t{1} << 62) const;
  /// Finite and not negative.
  std::optional<double> getNumber(const std::string &name) const;
  /// The index of the value among `choices`.
  std::optional<int> getChoice(const std::string &name,
                               const std::vector<std::string> &choices) const;

private:
  std::map<std::string, std::vector<std::string>> values;
};

/// The index of `word` among `choices`. Throws Error, starting with `subject`.
int findChoice(const std::string &subject, std::string_view word,
               const std::vector<std::string> &choices);
/// "a, b or c"
std::string listAlternatives(const std::vector<std::string> &words);

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_ARGUMENTS_H
