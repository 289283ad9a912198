#ifndef AUTOPAR_LIB_COMPILER_SESSION_H
#define AUTOPAR_LIB_COMPILER_SESSION_H

#include "autopar/Compiler/Compiler.h"
#include "autopar/Planner/Search.h"

namespace autopar {

struct LowerOptions {
  /// Without kernels, the executable is good only for its report and its instructions.
  bool compilesKernels = true;
  /// See WriterOptions.
  bool explains = false;
  /// Sees the finished program while its tensors are still global.
  function_ref<void(ModuleOp)> beforePartition;
  /// The bytes of a rank within which weights may stay resident. Default: the device's memory.
  std::optional<int64_t> memoryLimit;
};

struct Lowered {
  proto::Executable executable;
  Outcome outcome;
  /// FLOPs on the rank that does the most.
  double flops = 0;
};

/// A parsed program whose diagnostics become the message of an Error.
class Session {
public:
  explicit Session(const Source &program);

  void check(LogicalResult result) const;
  /// The given strategy, or else the program's own, with the choices that `auto` and
  /// `recompute.auto` ask for, and the form of context parallelism.
  Plan settle(const std::optional<proto::Strategy> &strategy);
  /// The same without those choices.
  proto::Strategy findStrategy(const std::optional<proto::Strategy> &strategy) const;
  /// Compiles a copy of the program, under a strategy that is settled.
  Lowered lower(const proto::Strategy &strategy, const LowerOptions &options = {});
  std::string print() const;

  MLIRContext context;
  OwningOpRef<ModuleOp> module;

private:
  OwningOpRef<ModuleOp> copyFor(const proto::Strategy &strategy);
  Lowered runPasses(const proto::Strategy &strategy, const LowerOptions &options);
  /// Makes the choices that a strategy without `auto` leaves open. Returns the outcome, if a trial
  /// has shown it.
  std::optional<Outcome> choose(proto::Strategy &strategy, std::optional<int64_t> limit);
  std::optional<Lowered> chooseContextForm(proto::Strategy &strategy, std::optional<int64_t> limit);
  void chooseRecompute(proto::Strategy &strategy);
  /// The form of context parallelism that earlier trials have chosen for each mesh.
  using Forms = std::map<std::string, std::string>;
  /// One trial of the planner.
  Outcome tryPlan(proto::Strategy strategy, std::optional<int64_t> limit, Forms &forms);
  std::string format(Diagnostic &diagnostic) const;
  void record(Diagnostic &diagnostic);

  std::vector<std::string> warnings;
  std::string messages;
  ScopedDiagnosticHandler handler;
};

} // namespace autopar

#endif // AUTOPAR_LIB_COMPILER_SESSION_H
