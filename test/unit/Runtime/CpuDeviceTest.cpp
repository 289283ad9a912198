#include "DeviceHarness.h"
#include "autopar/Runtime/Device/Cpu/KernelLibrary.h"
#include "autopar/Support/Host.h"
#include "autopar/Support/Workers.h"

namespace autopar::test {
namespace {

/// The variant that the library was built as.
double identify(const Kernels &kernels) {
  double value = 8;
  void *argument = &value;
  reinterpret_cast<Kernel>((*kernels)[Identify])(&argument, 0, 1);
  return value - 2;
}

TEST(KernelLibrary, KeepsLibrariesApart) {
  Kernels first = loadCpuKernels(getTestKernels(1));
  Kernels second = loadCpuKernels(getTestKernels(2));
  EXPECT_EQ(identify(first), 1);
  EXPECT_EQ(identify(second), 2);
}

TEST(KernelLibrary, AvoidsThePathOfALibraryThatStayedLoaded) {
  for (int variant : {2, 1, 2, 1})
    EXPECT_EQ(identify(loadCpuKernels(getTestKernels(variant))), variant);
}

TEST(KernelLibrary, RefusesWhatItCannotRun) {
  proto::KernelLibrary library = getTestKernels();
  library.add_symbols("absent");
  EXPECT_REFUSAL(loadCpuKernels(library), "no kernel 'absent'");
  library.set_shared_object("text");
  EXPECT_REFUSAL(loadCpuKernels(library), "cannot load the executable's kernels");
  library.add_cpu_features("avx9");
  EXPECT_REFUSAL(loadCpuKernels(library), "CPU feature 'avx9'");
  library.set_architecture("vax");
  EXPECT_REFUSAL(loadCpuKernels(library), "compiled for 'vax'");
}

TEST(Machine, AgreesWithTheCompilerAboutFeatures) {
#ifdef __x86_64__
#define EXPECT_FEATURE(name) EXPECT_EQ(hasCpuFeature(name), __builtin_cpu_supports(name) != 0)
  EXPECT_FEATURE("sse4.2");
  EXPECT_FEATURE("fma");
  EXPECT_FEATURE("avx2");
  EXPECT_FEATURE("bmi2");
  EXPECT_FEATURE("avx512vl");
  EXPECT_FEATURE("avx512vbmi2");
  EXPECT_FEATURE("avx512bf16");
#else
  EXPECT_TRUE(hasCpuFeature("neon"));
#endif
}

TEST(CpuDevice, DividesThreadsAmongRanks) {
  ThreadSetting setting("7");
  EXPECT_EQ(createCpuDevices(2).back()->getNumThreads(), 3);
  EXPECT_EQ(createCpuDevices(8).back()->getNumThreads(), 1);
}

TEST(CpuDevice, RefusesABadThreadCount) {
  for (const char *value : {"0", "-1", "two", "2x", "99999999999"}) {
    ThreadSetting setting(value);
    EXPECT_REFUSAL(createCpuDevices(1), "AUTOPAR_THREADS");
  }
}

TEST(CpuDevice, RunsEachTaskOnceOnSeveralThreads) {
  constexpr int64_t count = 1'000'003;
  DeviceHarness harness(proto::F32, 3);
  proto::Buffer source = harness.allocate(4 * count);
  proto::Buffer target = harness.allocate(4 * count);
  proto::Instruction instruction;
  *instruction.mutable_zero() = source;
  harness.run(instruction);
  *instruction.mutable_launch() = makeLaunch(Increment, {source}, count);
  harness.run(instruction);
  *instruction.mutable_copy()->mutable_source() = source;
  *instruction.mutable_copy()->mutable_target() = target;
  harness.run(instruction);
  const auto *values = reinterpret_cast<const int32_t *>(harness.getAddress(target));
  EXPECT_EQ(std::count(values, values + count, 1), count);
}

TEST(Workers, PassesOnAnErrorAndCarriesOn) {
  Workers workers(3, std::chrono::microseconds(0));
  auto failOnce = [](int worker) {
    if (worker == 1)
      throw Error("broken");
  };
  EXPECT_REFUSAL(workers.runOnEach(failOnce), "broken");
  std::atomic<int64_t> sum = 0;
  for (int round = 0; round < 1000; ++round)
    workers.share(10, [&](int64_t index, int) { sum += index; });
  EXPECT_EQ(sum, 45000);
}

} // namespace
} // namespace autopar::test
