#include "Schedule.h"
#include "Target.h"
#include "Target/Backend.h"
#include "autopar/Core/Executable.h"
#include "autopar/Executable/Staging.h"
#include "autopar/Executable/Workspace.h"
#include "llvm/ADT/StringMap.h"

namespace autopar {
namespace {

class CpuBackend final : public Backend {
public:
  CpuBackend(MLIRContext &context, StringRef features) : context(context), target(features) {}

  std::vector<proto::Launch> launch(ArrayRef<KernelCall> calls, int64_t) override {
    const auto &[code, arguments, numOutputs, unused] = llvm::getSingleElement(calls);
    const Kernel &kernel = *code;
    auto [entry, isNew] = numbers.try_emplace(kernel.getKey(), static_cast<int>(kernels.size()));
    if (isNew)
      kernels.emplace_back(kernel, scheduleKernel(kernel, target.getVectorBytes()));
    proto::Launch launch;
    launch.set_kernel(entry->second);
    launch.set_tasks(kernels[entry->second].second.tasks);
    describeWork(kernel, launch);
    launch.mutable_arguments()->Assign(arguments.begin(), arguments.end());
    launch.set_read_only_arguments(static_cast<int32_t>(arguments.size() - numOutputs));
    return {launch};
  }

  /// Each thread has a workspace of its own, which one instruction uses at a time.
  proto::Buffer takeWorkspace(int64_t &, int64_t bytes) override {
    return makeBuffer(proto::Buffer::SCRATCH, 0, bytes);
  }

  void finish(proto::Program &program, const proto::Executable &executable) override {
    if (program.uses_cpu_kernels())
      program.set_staging_bytes(getStagingBytes(executable, program));
    for (const proto::Entry &entry : program.entries())
      program.set_workspace_bytes(std::max(program.workspace_bytes(), workspaceBytes(entry)));
  }

  proto::KernelLibrary compile() const override {
    proto::KernelLibrary library;
    library.set_architecture(target.getArchitecture());
    for (const std::string &feature : target.getFeatures())
      library.add_cpu_features(feature);
    std::vector<std::string> objects = compileKernels(
        context, kernels.size(), library,
        [&](ModuleOp module, StringRef symbol, size_t number) {
          emitKernel(module, symbol, kernels[number].first, kernels[number].second);
        },
        [&](ModuleOp module) { return target.compile(module); });
    if (!objects.empty())
      library.set_shared_object(linkSharedObject(objects));
    return library;
  }

private:
  MLIRContext &context;
  CpuTarget target;
  std::vector<std::pair<Kernel, KernelSchedule>> kernels;
  llvm::StringMap<int> numbers;
};

} // namespace

std::unique_ptr<Backend> createCpuBackend(MLIRContext &context, const proto::Strategy &strategy) {
  return std::make_unique<CpuBackend>(context, strategy.cpu_features());
}

} // namespace autopar
