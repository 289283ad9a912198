#ifndef AUTOPAR_TEST_UNIT_COMPILER_INSTANCES_H
#define AUTOPAR_TEST_UNIT_COMPILER_INSTANCES_H

#include "Runner.h"
#include "autopar/Dialect/Dist.h"

#include <gtest/gtest.h>

namespace autopar::test {

/// A tensor of `type`, such as "3x4xf64", whose elements are drawn from [low, high).
struct Operand {
  std::string type;
  double low = -2, high = 2;
};

/// One op on the operands %a, %b, ..., which it takes in that order. In its text, `$a` stands for
/// the type of %a, and the global @state has that type.
struct Instance {
  std::string text;
  std::vector<Operand> operands;

  std::string getOpName() const { return text.substr(0, text.find(' ')); }
};
inline void PrintTo(const Instance &instance, std::ostream *stream) { *stream << instance.text; }

using OpFilter = bool (*)(OperationName);

/// The instances of the ops that `filter` admits.
std::vector<Instance> getInstances(OpFilter filter);
/// The names of the registered ops that `filter` admits and that have no instance.
std::vector<std::string> getOpsWithoutInstance(OpFilter filter);
std::string getTestName(const testing::TestParamInfo<Instance> &info);

/// An instance as a program, whose @train reads the inputs @a, @b, ... and ends with the op.
struct ParsedInstance {
  explicit ParsedInstance(const Instance &instance);

  MLIRContext context{MLIRContext::Threading::DISABLED};
  OwningOpRef<ModuleOp> module;
  Operation *op = nullptr;
};

/// Elements for a tensor of `type` that depend on `seed` alone. Below 8 they are exact in f32.
Numbers draw(RankedTensorType type, double low, double high, uint64_t seed);

} // namespace autopar::test

#endif // AUTOPAR_TEST_UNIT_COMPILER_INSTANCES_H
