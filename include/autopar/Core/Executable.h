#ifndef AUTOPAR_CORE_EXECUTABLE_H
#define AUTOPAR_CORE_EXECUTABLE_H

#include "autopar/executable.pb.h"

#include <string>
#include <string_view>

namespace autopar {

/// The bytes of an executable's file. Equal executables give equal bytes.
std::string serializeExecutable(const proto::Executable &executable);
/// Throws Error, naming `origin`, if the bytes are of another kind, truncated, damaged, or of a
/// newer format. An older format is upgraded.
proto::Executable parseExecutable(std::string_view bytes, std::string_view origin);

/// Whether some of its ranks run on CPUs and the others on GPUs.
inline bool isMixed(const proto::Executable &executable) { return executable.has_cpu_kernels(); }

/// Whether the ranks of one of its programs run on GPUs.
inline bool isForGpu(const proto::Executable &executable, const proto::Program &program) {
  return executable.kernels().architecture().starts_with("sm_") && !program.uses_cpu_kernels();
}

/// Whether all of its ranks run on GPUs.
inline bool isForGpu(const proto::Executable &executable) {
  return executable.kernels().architecture().starts_with("sm_") && !isMixed(executable);
}

/// The library that a program's launches refer to.
inline const proto::KernelLibrary &getKernels(const proto::Executable &executable,
                                              const proto::Program &program) {
  return program.uses_cpu_kernels() ? executable.cpu_kernels() : executable.kernels();
}

/// All the memory of a rank with one thread.
inline int64_t getPeakBytes(const proto::Program &program) {
  return program.state_bytes() + program.scratch_bytes() + program.workspace_bytes() +
         program.staging_bytes() + std::ssize(program.constants());
}

proto::Buffer makeBuffer(proto::Buffer::Space space, int64_t offset, int64_t bytes);
/// Whether the buffers, whose ends must not overflow, have a byte in common.
bool overlap(const proto::Buffer &a, const proto::Buffer &b);

/// 64-bit FNV-1a.
uint64_t getChecksum(std::string_view bytes);

int64_t getByteWidth(proto::DType dtype);
/// "f32", "i64", "bool", ...
std::string_view getName(proto::DType dtype);

} // namespace autopar

#endif // AUTOPAR_CORE_EXECUTABLE_H
