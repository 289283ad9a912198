#include "autopar/Support/Host.h"

#include "autopar/Support/Error.h"
#include "autopar/Support/Launcher.h"
#include "autopar/Support/Text.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <limits>
#include <sched.h>
#include <string>
#include <thread>

#ifdef __x86_64__
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

namespace autopar {
namespace {

#ifdef __x86_64__

constexpr std::string_view architecture = "x86_64";

enum Register : uint8_t { Eax, Ebx, Ecx, Edx };
/// The bits of XCR0 that say that the system saves these registers.
enum SavedState : uint8_t { Xmm = 0, Ymm = 0x06, Zmm = 0xe6 };

struct Feature {
  std::string_view name;
  unsigned leaf, subleaf;
  Register where;
  int bit;
  SavedState state;
};

constexpr auto features = std::to_array<Feature>({
    {"sse3", 1, 0, Ecx, 0, Xmm},           {"ssse3", 1, 0, Ecx, 9, Xmm},
    {"fma", 1, 0, Ecx, 12, Ymm},           {"sse4.1", 1, 0, Ecx, 19, Xmm},
    {"sse4.2", 1, 0, Ecx, 20, Xmm},        {"movbe", 1, 0, Ecx, 22, Xmm},
    {"popcnt", 1, 0, Ecx, 23, Xmm},        {"avx", 1, 0, Ecx, 28, Ymm},
    {"f16c", 1, 0, Ecx, 29, Ymm},          {"bmi", 7, 0, Ebx, 3, Xmm},
    {"avx2", 7, 0, Ebx, 5, Ymm},           {"bmi2", 7, 0, Ebx, 8, Xmm},
    {"avx512f", 7, 0, Ebx, 16, Zmm},       {"avx512dq", 7, 0, Ebx, 17, Zmm},
    {"avx512ifma", 7, 0, Ebx, 21, Zmm},    {"avx512cd", 7, 0, Ebx, 28, Zmm},
    {"avx512bw", 7, 0, Ebx, 30, Zmm},      {"avx512vl", 7, 0, Ebx, 31, Zmm},
    {"avx512vbmi", 7, 0, Ecx, 1, Zmm},     {"avx512vbmi2", 7, 0, Ecx, 6, Zmm},
    {"gfni", 7, 0, Ecx, 8, Xmm},           {"avx512vnni", 7, 0, Ecx, 11, Zmm},
    {"avx512bitalg", 7, 0, Ecx, 12, Zmm},  {"avx512vpopcntdq", 7, 0, Ecx, 14, Zmm},
    {"avx512fp16", 7, 0, Edx, 23, Zmm},    {"avx512bf16", 7, 1, Eax, 5, Zmm},
    {"lzcnt", 0x80000001, 0, Ecx, 5, Xmm},
});

bool hasBit(unsigned leaf, unsigned subleaf, Register where, int bit) {
  std::array<unsigned, 4> words{};
  __get_cpuid_count(leaf, subleaf, &words[Eax], &words[Ebx], &words[Ecx], &words[Edx]);
  return ((words[where] >> bit) & 1U) != 0;
}

bool isPresent(const Feature &feature) {
  unsigned saved = 0;
  constexpr int osxsave = 27;
  if (hasBit(1, 0, Ecx, osxsave))
    __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  return (saved & feature.state) == feature.state &&
         hasBit(feature.leaf, feature.subleaf, feature.where, feature.bit);
}

#elif defined(__aarch64__)

constexpr std::string_view architecture = "aarch64";

struct Feature {
  std::string_view name;
  uint64_t capabilities;
};

constexpr auto features = std::to_array<Feature>({
    {"neon", HWCAP_ASIMD},
    {"fullfp16", HWCAP_FPHP | HWCAP_ASIMDHP},
});

bool isPresent(const Feature &feature) {
  return (getauxval(AT_HWCAP) & feature.capabilities) == feature.capabilities;
}

#else
#error "The CPU device runs on x86_64 and aarch64"
#endif

int64_t getAvailableBytes() {
  int64_t available = std::numeric_limits<int64_t>::max();
  std::ifstream table("/proc/meminfo");
  std::string key;
  std::string rest;
  for (int64_t kibibytes = 0; table >> key >> kibibytes && std::getline(table, rest);)
    if (key == "MemAvailable:")
      available = kibibytes * 1024;
  // In a container /proc/meminfo describes the host, so the cgroup's limit counts too.
  for (const char *path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"})
    if (int64_t limit = 0; std::ifstream(path) >> limit)
      available = std::min(available, limit);
  return available;
}

} // namespace

std::string_view getHostArchitecture() { return architecture; }

bool hasCpuFeature(std::string_view name) {
  for (const Feature &feature : features)
    if (feature.name == name)
      return isPresent(feature);
  throw Error("unknown " + std::string(architecture) + " CPU feature '" + std::string(name) + "'");
}

bool multipliesBf16() {
#ifdef __x86_64__
  return isSwitchedOn("AUTOPAR_BF16", __builtin_cpu_supports("avx512bf16"));
#else
  return isSwitchedOn("AUTOPAR_BF16");
#endif
}

int countHostCores() {
  if (cpu_set_t cores; sched_getaffinity(0, sizeof(cores), &cores) == 0)
    return CPU_COUNT(&cores);
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

int getNumHostThreads() {
  constexpr int limit = 4096;
  std::string text = getVariable("AUTOPAR_THREADS");
  if (text.empty())
    return countHostCores();
  if (std::optional<int> count = parseInRange(text, 1, limit))
    return *count;
  throw Error("AUTOPAR_THREADS is '" + text + "'; set it to a number from 1 to " +
              std::to_string(limit));
}

void requireHostMemory(int64_t bytes) {
  if (int64_t available = getAvailableBytes(); bytes > available)
    throw Error("not enough memory: the ranks need " + std::to_string(bytes >> 20) +
                " MiB together, and this machine has " + std::to_string(available >> 20) +
                " MiB available; use a smaller batch, or a strategy that replicates less");
}

} // namespace autopar
