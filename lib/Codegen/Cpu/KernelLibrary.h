#ifndef AUTOPAR_LIB_CODEGEN_CPU_KERNELLIBRARY_H
#define AUTOPAR_LIB_CODEGEN_CPU_KERNELLIBRARY_H

#include "Schedule.h"
#include "Target.h"
#include "autopar/executable.pb.h"
#include "llvm/ADT/StringMap.h"

namespace autopar {

/// Collects the kernels of an executable, each distinct one once, and compiles them.
class KernelLibrary {
public:
  KernelLibrary(MLIRContext &context, StringRef cpuFeatures)
      : context(context), target(cpuFeatures) {}

  /// A launch of the kernel, still without its arguments. The ops that the kernel refers to must
  /// live until `compile` has run.
  proto::Launch add(const Kernel &kernel);
  /// Throws Error.
  proto::KernelLibrary compile() const;

private:
  MLIRContext &context;
  CpuTarget target;
  std::vector<std::pair<Kernel, KernelSchedule>> kernels;
  llvm::StringMap<int> numbers;
};

} // namespace autopar

#endif // AUTOPAR_LIB_CODEGEN_CPU_KERNELLIBRARY_H
