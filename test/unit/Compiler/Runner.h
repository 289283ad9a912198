#ifndef AUTOPAR_TEST_UNIT_COMPILER_RUNNER_H
#define AUTOPAR_TEST_UNIT_COMPILER_RUNNER_H

#include "autopar/Runtime/Trainer.h"

#include <map>

namespace autopar::test {

/// A tensor's elements in row-major order, whatever its type.
using Numbers = std::vector<double>;
using NamedNumbers = std::map<std::string, Numbers>;

/// Compiles MLIR text under a strategy in JSON.
proto::Executable compileText(std::string_view program, std::string_view strategy = "{}");

/// Runs an executable whose tensors hold f32, f64, i64 or booleans. Its weights start as zero.
class Runner {
public:
  explicit Runner(proto::Executable message);

  NamedNumbers step(const NamedNumbers &batch);
  NamedNumbers evaluate(const NamedNumbers &batch);
  /// Every state tensor, by name.
  NamedNumbers getState();

private:
  std::shared_ptr<const LoadedExecutable> executable;
  std::unique_ptr<Trainer> trainer;
};

} // namespace autopar::test

#endif // AUTOPAR_TEST_UNIT_COMPILER_RUNNER_H
