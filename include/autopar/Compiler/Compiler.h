#ifndef AUTOPAR_COMPILER_COMPILER_H
#define AUTOPAR_COMPILER_COMPILER_H

#include "autopar/executable.pb.h"
#include "autopar/strategy.pb.h"

#include <optional>
#include <string>
#include <string_view>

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
};

/// Parses and verifies a program, and returns its text with locations. Throws Error.
std::string printProgram(const Source &program);

/// Compiles a serial program. Without a strategy, it is the program's own `dist.strategy`, or else
/// inference on one rank. Throws Error.
proto::Executable compile(const Source &program, const std::optional<proto::Strategy> &strategy);

} // namespace autopar

#endif // AUTOPAR_COMPILER_COMPILER_H
