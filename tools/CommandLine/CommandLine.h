#ifndef AUTOPAR_TOOLS_COMMANDLINE_COMMANDLINE_H
#define AUTOPAR_TOOLS_COMMANDLINE_COMMANDLINE_H

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace autopar {

/// The flags that a command was given. Its operand has the empty name. A bad value is an Error that
/// names the flag.
class Arguments {
public:
  using Values = std::map<std::string, std::vector<std::string>>;

  explicit Arguments(Values values) : values(std::move(values)) {}

  bool has(const std::string &name) const { return values.contains(name); }
  std::string getOperand() const { return getText(""); }
  /// The flag's value, or `otherwise` if it is absent.
  std::string getText(const std::string &name, const std::string &otherwise = "") const;
  /// The values of a flag that repeats.
  std::vector<std::string> getAll(const std::string &name) const;
  /// The same, with each value split at its commas.
  std::vector<std::string> getList(const std::string &name) const;
  /// The value, which must be a whole number from `lowest` to `highest`.
  std::optional<int64_t> getCount(const std::string &name, int64_t lowest,
                                  int64_t highest = int64_t{1} << 62) const;
  /// The value, which must be finite and not negative.
  std::optional<double> getNumber(const std::string &name) const;
  /// The index of the value among `choices`.
  std::optional<int> getChoice(const std::string &name,
                               const std::vector<std::string> &choices) const;

private:
  Values values;
};

struct Flag {
  enum class Use : uint8_t { Optional, Required, Repeated };

  std::string name;
  /// What the help calls its value; empty if it takes none.
  std::string value;
  std::string help;
  Use use = Use::Optional;
};

/// A tool, or a command of one, such as `autopar compile`.
struct Command {
  std::string name, description;
  /// What the help calls the one argument that is no flag, such as "PROGRAM"; empty if it has none.
  std::string operand;
  std::vector<Flag> flags;
  /// Returns the exit status, or throws. It is null if one of `commands` must be named.
  int (*run)(const Arguments &) = nullptr;
  std::vector<Command> commands;
  /// The text at the end of the help.
  std::string footer;
};

/// A tool's `main`: parses the command line, answers --help and --version, and runs the command.
/// Prints any error, and then returns 1.
int runTool(const Command &tool, int argc, char **argv);

/// The index of `word` among `choices`. Throws Error, starting with `subject`.
int findChoice(const std::string &subject, std::string_view word,
               const std::vector<std::string> &choices);
/// "a, b or c"
std::string listAlternatives(const std::vector<std::string> &words);

} // namespace autopar

#endif // AUTOPAR_TOOLS_COMMANDLINE_COMMANDLINE_H
