#ifndef AUTOPAR_TOOLS_AUTOPAR_PROGRAMCOMMAND_H
#define AUTOPAR_TOOLS_AUTOPAR_PROGRAMCOMMAND_H

#include "Command.h"
#include "autopar/Compiler/Compiler.h"
#include "autopar/Support/Paths.h"

namespace autopar {

/// A command that takes a serial program and a strategy.
class ProgramCommand : public Command {
public:
  using Command::Command;

protected:
  /// Valid as long as the command. Throws Error.
  Source readProgram();
  /// The strategy's file, or else the program's own, with what the flags add; nothing without
  /// either. With `isAutomatic` it has the key `auto`. Throws Error.
  std::optional<proto::Strategy> readOptions(bool isAutomatic = false) const;
  /// Throws Error if an output would replace an input, or another output. "-" is none.
  /// `options`, or else the program that has been read, may name a cluster file.
  void requireDistinct(std::vector<NamedPath> outputs,
                       const std::optional<proto::Strategy> &options) const;
  /// To the standard output if `path` is "-".
  static void write(const std::string &path, const std::string &text);

private:
  cl::opt<std::string> program{cl::Positional, cl::Required, cl::desc("PROGRAM"), cl::sub(command),
                               cl::cat(category)};
  cl::opt<std::string> strategy{"strategy", cl::value_desc("FILE"), cl::sub(command),
                                cl::desc("The strategy, as JSON or Protocol Buffers text"),
                                cl::cat(category)};
  cl::opt<std::string> cluster{"cluster", cl::value_desc("FILE"), cl::sub(command),
                               cl::desc("Sets the strategy's 'cluster'"), cl::cat(category)};
  cl::opt<int64_t> devices{"devices", cl::value_desc("N"), cl::sub(command),
                           cl::desc("Sets 'auto.devices', and so plans"), cl::cat(category)};
  cl::opt<std::string> memoryLimit{
      "memory-limit", cl::value_desc("SIZE"), cl::sub(command),
      cl::desc("Sets 'auto.memory_limit', such as 80GiB, and so plans"), cl::cat(category)};
  std::string text;
};

} // namespace autopar

#endif // AUTOPAR_TOOLS_AUTOPAR_PROGRAMCOMMAND_H
