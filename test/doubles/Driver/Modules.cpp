// Modules and launches.

#include "Grid.h"
#include "Ptx.h"
#include "State.h"

#include <cstdio>
#include <cstring>

using namespace autopar::doubles;

struct autopar::doubles::Function {
  Entry entry;
  HostKernel host;
  const LoweredKernel *lowered = nullptr;
  CUmodule module = nullptr;
};

static std::map<std::string, HostKernel> &getHostKernels() {
  static auto &kernels = *new std::map<std::string, HostKernel>();
  return kernels;
}

void autopar::doubles::registerKernel(const std::string &name, HostKernel kernel) {
  Locked locked;
  getHostKernels()[name].swap(kernel);
}

static CUmodule load(const void *image) {
  State &state = getState();
  Gpu &gpu = getCurrent();
  checkUnsafeCall();
  checkHealth(gpu);
  require(image != nullptr, "the image is null");
  std::string ptx = static_cast<const char *>(image);
  std::vector<Function> functions;
  for (const Entry &entry : readEntries(ptx, state.settings))
    functions.push_back({entry, getHostKernels()[entry.name]});
  {
    Unlocked unlocked;
    void *library = nullptr;
    for (Function &function : functions) {
      if (function.host)
        continue;
      library = library ? library : loadLowered(ptx);
      function.lowered = &findLowered(library, function.entry.name);
      require(function.lowered->numArguments == int64_t(function.entry.numParameters),
              "an entry's parameters differ from its MLIR's", CUDA_ERROR_INVALID_IMAGE);
      if (function.lowered->sharedBytes > 48 << 10)
        throw JitError{"'" + function.entry.name + "' uses too much shared data"};
    }
  }
  CUmodule module = state.modules.add({&gpu});
  for (Function &function : functions) {
    function.module = module;
    state.modules.get(module).functions[function.entry.name] =
        state.functions.add(std::make_shared<Function>(function));
  }
  ++state.counters.liveObjects;
  return module;
}

static void load(CUmodule *module, const void *image, unsigned numOptions,
                 const CUjit_option *options, void **values) {
  require(numOptions == 0 || (options && values), "the options are null");
  auto find = [&](CUjit_option option) -> void ** {
    for (unsigned i = 0; i < numOptions; ++i)
      if (options[i] == option)
        return &values[i];
    return nullptr;
  };
  void **log = find(CU_JIT_ERROR_LOG_BUFFER), **size = find(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES);
  // The size is the value itself, not the address of one.
  require(!log || (size && reinterpret_cast<uintptr_t>(*size) <= UINT32_MAX),
          "the error log needs its size as an unsigned integer");
  try {
    out(module) = load(image);
  } catch (const JitError &error) {
    if (log && *size) {
      auto *text = static_cast<char *>(*log);
      std::snprintf(text, reinterpret_cast<uintptr_t>(*size), "%s", error.log.c_str());
      *size = reinterpret_cast<void *>(std::strlen(text));
    }
    throw Failure{error.result};
  }
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  return call(__func__, [&] { load(module, image, 0, nullptr, nullptr); });
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned numOptions,
                            CUjit_option *options, void **values) {
  return call(__func__, [&] { load(module, image, numOptions, options, values); });
}

CUresult cuModuleUnload(CUmodule module) {
  return call(__func__, [&] {
    State &state = getState();
    Gpu &gpu = getCurrent();
    require(state.modules.get(module).gpu == &gpu, "the module is not of the current context",
            CUDA_ERROR_INVALID_CONTEXT);
    checkUnsafeCall();
    waitForAll(gpu);
    for (const auto &[name, function] : state.modules.get(module).functions)
      state.functions.erase(function);
    state.modules.erase(module);
    --state.counters.liveObjects;
  });
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  return call(__func__, [&] {
    require(name != nullptr, "the name is null");
    const auto &functions = getState().modules.get(module).functions;
    if (!functions.contains(name))
      throw Failure{CUDA_ERROR_NOT_FOUND};
    out(function) = functions.at(name);
  });
}

static void checkShape(const Function &function, unsigned blocks, unsigned threads) {
  const Entry &entry = function.entry;
  require(blocks >= 1 && blocks <= INT32_MAX, "a grid has 1 to 2^31 - 1 blocks");
  require(threads >= 1 && threads <= 1024, "a block has 1 to 1024 threads");
  int64_t required = function.lowered ? function.lowered->blockSize : entry.requiredThreads;
  if (threads > entry.maxThreads || (required != 0 && threads != required))
    throw Violation("'" + entry.name + "' was not compiled for blocks of " +
                    std::to_string(threads) + " threads");
}

CUresult cuLaunchKernel(CUfunction handle, unsigned gridX, unsigned gridY, unsigned gridZ,
                        unsigned blockX, unsigned blockY, unsigned blockZ, unsigned sharedBytes,
                        CUstream streamHandle, void **parameters, void **extra) {
  return call(__func__, [&] {
    State &state = getState();
    Stream &stream = getStreamForWork(streamHandle);
    std::shared_ptr<const Function> function = state.functions.get(handle);
    require(state.modules.get(function->module).gpu == stream.gpu,
            "the function is not of the current context", CUDA_ERROR_INVALID_HANDLE);
    require(gridY == 1 && gridZ == 1 && blockY == 1 && blockZ == 1 && sharedBytes == 0 && !extra,
            "the double has one dimension, and neither dynamic shared memory nor `extra`");
    checkShape(*function, gridX, blockX);
    std::vector<CUdeviceptr> arguments(function->entry.numParameters);
    for (size_t i = 0; i < arguments.size(); ++i) {
      size_t parameter = function->entry.isPacked ? 0 : i;
      require(parameters && parameters[parameter], "the address of a parameter is null");
      std::memcpy(&arguments[i], static_cast<CUdeviceptr *>(parameters[parameter]) + i - parameter,
                  sizeof(CUdeviceptr));
    }
    submit(stream, {"kernel '" + function->entry.name + "'", [=] {
                      if (Locked locked; !getState().modules.contains(function->module))
                        throw Violation("its module has been unloaded", CUDA_ERROR_LAUNCH_FAILED);
                      if (function->host)
                        function->host(arguments, gridX, blockX);
                      else
                        runGrid(*function->lowered, arguments.data(), gridX);
                      return true;
                    }});
    ++state.counters.kernelLaunches;
  });
}
