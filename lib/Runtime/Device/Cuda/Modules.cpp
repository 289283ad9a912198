#include "Modules.h"

#include "autopar/Executable/LoadedExecutable.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Host.h"
#include "autopar/Support/Workers.h"

#include <charconv>

namespace autopar::cuda {
namespace {

using Module = std::shared_ptr<CUmod_st>;

void checkArchitecture(const Context &context, const std::string &architecture) {
  int needed = 0;
  const char *end = architecture.data() + architecture.size();
  if (std::from_chars(architecture.data() + std::string_view("sm_").size(), end, needed).ec !=
      std::errc())
    throw Error("the executable is for the unknown architecture '" + architecture + "'");
  int own = 10 * context.getAttribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
            context.getAttribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  if (own < needed)
    throw Error("the executable is compiled for " + architecture + " and newer GPUs, but " +
                context.describe() + " is sm_" + std::to_string(own) +
                "; use a newer GPU, or compile it with a lower cuda_arch");
}

Module loadModule(const Context &context, const std::string &ptx) {
  std::array<char, 8192> log{};
  std::array options = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void *, 2> values = {log.data(), reinterpret_cast<void *>(log.size() - 1)};
  CUmodule module = nullptr;
  try {
    getDriver().cuModuleLoadDataEx(&module, ptx.c_str(), options.size(), options.data(),
                                   values.data());
  } catch (const Error &error) {
    throw Error(error.what() + std::string(log.front() == '\0' ? "" : "\n") + log.data());
  }
  return context.own(module, getDriver().cuModuleUnload.unchecked);
}

} // namespace

Kernels loadModules(const Context &context, const proto::KernelLibrary &library) {
  checkArchitecture(context, library.architecture());
  struct Loaded {
    std::vector<Module> modules;
    std::vector<void *> kernels;
  };
  int count = library.ptx_size();
  auto loaded = std::make_shared<Loaded>();
  loaded->modules.resize(count);
  loaded->kernels.resize(library.symbols_size());
  // Compiling takes seconds unless the driver has the result in its cache.
  Workers workers(std::clamp(count, 1, getNumHostThreads()) - 1, std::chrono::microseconds(0));
  workers.share(count, [&](int64_t number, int) {
    Context::Scope scope(context);
    withContext("cannot load the executable's kernels: module " + std::to_string(number), [&] {
      auto index = static_cast<int>(number);
      CUmodule module = (loaded->modules[index] = loadModule(context, library.ptx(index))).get();
      for (int kernel = index; kernel < library.symbols_size(); kernel += count)
        withContext("kernel '" + library.symbols(kernel) + "'", [&] {
          CUfunction function = nullptr;
          getDriver().cuModuleGetFunction(&function, module, library.symbols(kernel).c_str());
          loaded->kernels[kernel] = function;
        });
    });
  });
  return {loaded, &loaded->kernels};
}

std::function<void()> prepareLaunch(const Gpu &gpu, const proto::Launch &launch,
                                    const Bindings &bindings) {
  if (launch.tasks() == 0)
    return [] {};
  struct Arguments {
    std::vector<CUdeviceptr> values;
    std::vector<void *> places;
  };
  auto arguments = std::make_shared<Arguments>();
  for (const proto::Buffer &buffer : launch.arguments())
    arguments->values.push_back(toDevice(bindings.getAddress(buffer)));
  // Packed arguments are one parameter, which starts at the first.
  for (CUdeviceptr &value : arguments->values)
    if (arguments->places.empty() || !launch.packs_arguments())
      arguments->places.push_back(&value);
  auto *function = static_cast<CUfunction>((*bindings.kernels)[launch.kernel()]);
  return [&gpu, &launch, function, arguments] {
    getDriver().cuLaunchKernel(function, launch.tasks(), 1, 1, launch.threads(), 1, 1,
                               /*sharedMemBytes=*/0, gpu.getStream(), arguments->places.data(),
                               nullptr);
  };
}

} // namespace autopar::cuda
