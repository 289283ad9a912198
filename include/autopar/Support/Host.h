#ifndef AUTOPAR_SUPPORT_HOST_H
#define AUTOPAR_SUPPORT_HOST_H

#include <cstdint>
#include <string_view>

namespace autopar {

/// "x86_64" or "aarch64".
std::string_view getHostArchitecture();
/// Whether the processor and the system support an extension, given by LLVM's name. Throws Error
/// if the name is unknown.
bool hasCpuFeature(std::string_view name);
/// Whether bf16 operands are multiplied as they are, and not widened first: if the processor has
/// AVX512-BF16, or as AUTOPAR_BF16 says. Throws Error if that is malformed.
bool multipliesBf16();

/// The cores that this thread may run on.
int countHostCores();
/// The same, or AUTOPAR_THREADS. Throws Error if that is malformed.
int getNumHostThreads();
/// Throws Error if the ranks' arenas, of `bytes` in all, do not fit. The system would grant them
/// anyway, and kill the process during the first step.
void requireHostMemory(int64_t bytes);

} // namespace autopar

#endif // AUTOPAR_SUPPORT_HOST_H
