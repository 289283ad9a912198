#ifndef AUTOPAR_TOOLS_AUTOPAR_PROGRAMCOMMAND_H
#define AUTOPAR_TOOLS_AUTOPAR_PROGRAMCOMMAND_H

#include "Command.h"
#include "autopar/Compiler/Compiler.h"
#include "autopar/Support/Paths.h"

namespace autopar {

/// The flags that give a strategy, followed by the command's `own`.
std::vector<Flag> withStrategyFlags(const std::vector<Flag> &own);

/// The serial program and the strategy that a command is given.
class ProgramInput {
public:
  /// With `isAutomatic` the strategy gets the key `auto`. Throws Error.
  explicit ProgramInput(const Arguments &arguments, bool isAutomatic = false);

  /// The result points into this object.
  Source getSource() const { return {text, program, /*isTerminated=*/true}; }
  /// The strategy's file, or else the program's own strategy, with what the flags add. Nothing if
  /// no flag concerns the strategy.
  const std::optional<proto::Strategy> &getStrategy() const { return strategy; }
  /// Throws Error if an output would replace an input, or another output. "-" is none.
  void requireDistinct(std::vector<NamedPath> outputs) const;

private:
  std::string program, strategyPath, text;
  std::optional<proto::Strategy> strategy;
};

} // namespace autopar

#endif // AUTOPAR_TOOLS_AUTOPAR_PROGRAMCOMMAND_H
