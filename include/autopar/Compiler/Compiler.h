#ifndef AUTOPAR_COMPILER_COMPILER_H
#define AUTOPAR_COMPILER_COMPILER_H

#include "autopar/executable.pb.h"
#include "autopar/strategy.pb.h"

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace mlir {
class DialectRegistry;
} // namespace mlir

namespace autopar {

void registerDialects(mlir::DialectRegistry &registry);
/// Registers autopar's passes, the pipeline `ap-parallelize`, and MLIR's general clean-ups.
void registerPasses();

/// MLIR text or bytecode, with the name that errors call it by.
struct Source {
  std::string_view bytes;
  std::string name;
  /// Whether a zero byte follows the bytes, which spares the parser a copy.
  bool isTerminated = false;
};

/// Parses and verifies a program, and returns its text with locations. Throws Error.
std::string printProgram(const Source &program);

/// The text of the program's own `dist.strategy`, or "{}". Throws Error.
std::string getOwnStrategy(const Source &program);

/// The text of the inference program that `--ap-prune` makes. Throws Error.
std::string prune(const Source &program, const std::vector<std::string> &outputs,
                  const std::vector<std::string> &inputs);
/// An executable for one rank that holds a serial program's state and computes nothing. Throws
/// Error.
proto::Executable compileState(const Source &program);

/// Compiles a serial program. Without a strategy, it is the program's own `dist.strategy`, or else
/// inference on one rank. Throws Error.
proto::Executable compile(const Source &program, const std::optional<proto::Strategy> &strategy);

} // namespace autopar

#endif // AUTOPAR_COMPILER_COMPILER_H
