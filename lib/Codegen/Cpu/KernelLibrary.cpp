#include "KernelLibrary.h"

#include "mlir/IR/Threading.h"

#include <exception>

namespace autopar {

/// Kernels compile in this many groups, in parallel. It is fixed, so that the executable does not
/// depend on the number of cores.
constexpr size_t mostModules = 8;

proto::Launch KernelLibrary::add(const Kernel &kernel) {
  auto [entry, isNew] = numbers.try_emplace(kernel.getKey(), static_cast<int>(kernels.size()));
  if (isNew)
    kernels.emplace_back(kernel, scheduleKernel(kernel, target.getVectorBytes()));
  proto::Launch launch;
  launch.set_kernel(entry->second);
  launch.set_tasks(kernels[entry->second].second.tasks);
  launch.set_elements(kernel.getNumElements());
  return launch;
}

proto::KernelLibrary KernelLibrary::compile() const {
  proto::KernelLibrary library;
  library.set_architecture(target.getArchitecture());
  for (const std::string &feature : target.getFeatures())
    library.add_cpu_features(feature);
  for (size_t number = 0; number < kernels.size(); ++number)
    library.add_symbols("autopar_kernel_" + std::to_string(number));
  if (kernels.empty())
    return library;

  loadKernelDialects(context);
  std::vector<std::string> objects(std::min(mostModules, kernels.size()));
  std::vector<std::exception_ptr> failures(objects.size());
  parallelFor(&context, 0, objects.size(), [&](size_t part) {
    try {
      OwningOpRef<ModuleOp> module = ModuleOp::create(UnknownLoc::get(&context));
      for (size_t number = part; number < kernels.size(); number += objects.size())
        emitKernel(*module, library.symbols(static_cast<int>(number)), kernels[number].first,
                   kernels[number].second);
      objects[part] = target.compile(*module);
    } catch (...) {
      failures[part] = std::current_exception();
    }
  });
  for (const std::exception_ptr &failure : failures)
    if (failure)
      std::rethrow_exception(failure);
  library.set_shared_object(linkSharedObject(objects));
  return library;
}

} // namespace autopar
