#ifndef AUTOPAR_LIB_TARGET_CPU_TARGET_H
#define AUTOPAR_LIB_TARGET_CPU_TARGET_H

#include "autopar/Dialect/Types.h"
#include "mlir/IR/BuiltinOps.h"

#include <memory>

namespace llvm {
class TargetMachine;
} // namespace llvm

namespace autopar {

/// The CPU that kernels are compiled for. It has this machine's architecture.
class CpuTarget {
public:
  /// Reads the strategy's `cpu_features`. Throws Error.
  explicit CpuTarget(StringRef description);

  std::string getArchitecture() const;
  /// The extensions that the code may use, which the runtime checks for.
  ArrayRef<std::string> getFeatures() const { return features; }
  int64_t getVectorBytes() const;

  /// Turns a module of kernels into an object file. Safe to call from several threads. Throws
  /// Error.
  std::string compile(ModuleOp module) const;

private:
  std::unique_ptr<llvm::TargetMachine> createMachine() const;

  std::string tuning;
  std::vector<std::string> features;
};

/// Lowers a module of kernels to the LLVM dialect.
LogicalResult lowerKernels(ModuleOp module);

/// Links object files into a shared object, with lld. Throws Error.
std::string linkSharedObject(ArrayRef<std::string> objects);

} // namespace autopar

#endif // AUTOPAR_LIB_TARGET_CPU_TARGET_H
