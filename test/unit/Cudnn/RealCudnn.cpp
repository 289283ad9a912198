#include "RealCudnn.h"

#include "Compiler/Session.h"
#include "autopar/Executable/Walk.h"
#include "autopar/Strategy/Strategy.h"

#include <dlfcn.h>
#include <filesystem>
#include <nlohmann/json.hpp>

namespace autopar::test {

/// An A100 or an H100.
static std::string describeGpu(int architecture) {
  bool isHopper = architecture == 90;
  nlohmann::json gpu = nlohmann::json::parse(R"({
      "driverVer": 13000, "cudaDeviceId": 0, "warpSize": 32, "isTccDriver": 0,
      "maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64],
      "regsPerBlock": 65536, "maxRegistersPerSM": 65536, "maxCtasPerSM": 32,
      "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "maxSharedMemoryPerBlock": 49152,
      "reservedSharedMemoryPerBlock": 1024, "supportCoopLaunch": 1,
      "totalGlobalMem": 85017493504})");
  gpu["deviceName"] = isHopper ? "NVIDIA H100 80GB HBM3" : "NVIDIA A100-SXM4-80GB";
  gpu["deviceVer"] = 10 * architecture;
  gpu["pciDeviceId"] = isHopper ? 0x2330 : 0x20b2;
  gpu["multiProcessorCount"] = isHopper ? 132 : 108;
  gpu["maxSharedMemoryPerBlockOptin"] = isHopper ? 232448 : 166912;
  gpu["l2CacheSize"] = (isHopper ? 50 : 40) << 20;
  gpu["smClockRateKHz"] = isHopper ? 1980000 : 1410000;
  gpu["memClockRateKHz"] = isHopper ? 2619000 : 1593000;
  return gpu.dump();
}

/// A library that is loaded by its path is then found by its name.
void RealCudnn::SetUp() {
  if (!std::filesystem::exists(CUDNN_LIBRARY))
    GTEST_SKIP() << "cuDNN is not installed: CMake found no libcudnn.so.9; set CUDNN_ROOT";
  ASSERT_TRUE(dlopen("libcuda.so.1", RTLD_NOW) || dlopen(DRIVER_STUB, RTLD_NOW)) << dlerror();
  ASSERT_TRUE(dlopen(CUDNN_LIBRARY, RTLD_NOW)) << dlerror();
  std::string gpu = describeGpu(GetParam());
  device.emplace(library.emplace(), CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)
      .set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, gpu.size(), gpu.data())
      .finalize("the GPU's description");
}

std::vector<proto::LibraryCall> RealCudnn::compileCalls(const std::string &program,
                                                        const std::string &options) {
  std::string text = R"({"target": "cuda", "optimizer": {"type": "sgd"}, "cuda_arch": "sm_)" +
                     std::to_string(GetParam()) + '"' + options + "}";
  Session session({program, "test.mlir"});
  proto::Strategy strategy = session.findStrategy(parseStrategy(text, "strategy"));
  proto::Executable executable = session.lower(strategy, {.compilesKernels = false}).executable;

  std::vector<proto::LibraryCall> calls;
  auto add = [&](const proto::Instruction &instruction) {
    if (instruction.has_library())
      calls.push_back(instruction.library());
  };
  for (const proto::Entry &entry : executable.programs(0).entries())
    forEachInstruction(entry, [&](const proto::Instruction &instruction, int64_t) {
      add(instruction);
      std::ranges::for_each(instruction.attention().fused(), add);
    });
  return calls;
}

std::vector<RealCudnn::Engine> RealCudnn::findEngines(cudnn::Graph &graph,
                                                      const proto::LibraryCall &call) const {
  std::vector<Engine> engines;
  for (const auto &[configuration, notes] : graph.findEngines(nullptr, &device.value())) {
    int64_t bytes = 0;
    configuration->get(CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &bytes);
    engines.push_back({graph.getReservedBytes() + bytes <= call.workspace().bytes(),
                       std::ranges::count(notes, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) > 0});
  }
  return engines;
}

std::string printType(const std::vector<int64_t> &shape, const std::string &element) {
  std::string text = "tensor<";
  for (int64_t size : shape)
    text += std::to_string(size) + "x";
  return text + element + ">";
}

INSTANTIATE_TEST_SUITE_P(Sm, RealCudnn, testing::Values(80, 90), testing::PrintToStringParamName());

} // namespace autopar::test
