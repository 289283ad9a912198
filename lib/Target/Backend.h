#ifndef AUTOPAR_LIB_TARGET_BACKEND_H
#define AUTOPAR_LIB_TARGET_BACKEND_H

#include "autopar/Analysis/Kernel.h"
#include "autopar/executable.pb.h"
#include "autopar/strategy.pb.h"

namespace autopar {

/// A kernel with the memory of its arguments. The ops that it refers to must live until the
/// backend's `compile` has run.
struct KernelCall {
  const Kernel *kernel;
  /// Its parameters, if it has any, and then its tensors, of which the last `numOutputs` are
  /// written.
  SmallVector<proto::Buffer> arguments;
  size_t numOutputs;
  /// The tensors that nothing reads after the kernel.
  std::vector<int> unused;
};

/// What an executable's writer asks of its target. It collects the kernels, each distinct one once.
/// An instruction may use the workspace from `workspaceStart` on.
class Backend {
public:
  virtual ~Backend() = default;

  /// What runs the kernels, in order. None of them touches what another one writes, and a
  /// CPU gets only one.
  virtual std::vector<proto::Launch> launch(ArrayRef<KernelCall> calls, int64_t workspaceStart) = 0;
  /// A kernel of the backend's own that stands in for a routine, if it has one.
  virtual std::optional<proto::Launch> findKernel(const proto::LibraryCall &call) { return {}; }
  /// The instructions of an op for which the target has no one routine. None for any other op.
  /// Throws Error.
  virtual std::vector<proto::Instruction>
  expand(LibraryOp op, function_ref<proto::LibraryCall::Operand(Value)> getOperand,
         int64_t workspaceStart) {
    return {};
  }
  /// Takes the next `bytes` of the workspace from `start` on, and moves that past them.
  virtual proto::Buffer takeWorkspace(int64_t &start, int64_t bytes) = 0;
  /// Sets how much of the workspace the program's instructions so far take, and returns the old
  /// size.
  virtual int64_t exchangeWorkspaceBytes(int64_t bytes) { return 0; }
  /// Sets the sizes of the memories that are the target's own, once the program's entries are
  /// written.
  virtual void finish(proto::Program &program, const proto::Executable &executable) = 0;
  /// Throws Error.
  virtual proto::KernelLibrary compile() const = 0;
};

/// Where a target's kernel does less than its nodes say.
struct WorkSavings {
  /// Whether the reads, or the writes, of an argument touch no memory.
  function_ref<bool(int64_t argument, bool isWritten)> staysInRegisters;
  /// The instructions of an elementwise op, in the place of its own cost.
  function_ref<int(FusibleOp)> getCost;
};

/// Adds to the launch's elements, bytes and operations.
void describeWork(const Kernel &kernel, proto::Launch &launch, const WorkSavings &savings = {});

/// These throw Error.
std::unique_ptr<Backend> createCpuBackend(MLIRContext &context, const proto::Strategy &strategy);
std::unique_ptr<Backend> createGpuBackend(MLIRContext &context, const proto::Strategy &strategy);

/// Names a library's `count` kernels, and compiles them in parallel, in modules that do not depend
/// on the number of cores. Kernel k is in module k % (number of modules). `emit(module, symbol, k)`
/// adds it to a module, and `compile` turns that into code.
std::vector<std::string> compileKernels(MLIRContext &context, size_t count,
                                        proto::KernelLibrary &library,
                                        function_ref<void(ModuleOp, StringRef, size_t)> emit,
                                        function_ref<std::string(ModuleOp)> compile);

} // namespace autopar

#endif // AUTOPAR_LIB_TARGET_BACKEND_H
