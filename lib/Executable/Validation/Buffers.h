#ifndef AUTOPAR_LIB_EXECUTABLE_VALIDATION_BUFFERS_H
#define AUTOPAR_LIB_EXECUTABLE_VALIDATION_BUFFERS_H

#include "autopar/Core/Executable.h"
#include "autopar/Executable/LoadedExecutable.h"

namespace autopar::validation {

/// Larger than any memory, and small enough that sums of a few sizes in bytes cannot overflow.
constexpr int64_t sizeLimit = int64_t{1} << 52;

enum class Access : uint8_t { Read, Write };

/// Throws Error unless the condition holds, as do the checks below.
void require(bool condition, std::string_view subject, std::string_view problem);
int64_t countElements(std::span<const int64_t> shape, std::string_view name);

/// Checks that what a program reads and writes lies in its memories.
class BufferValidator {
public:
  BufferValidator(const proto::Program &program, bool isForGpu)
      : program(program), isForGpu(isForGpu), workspaceSize(program.workspace_bytes()) {}

  void requireGpu(bool isUsed, std::string_view feature) const;
  void requireCpu(bool isUsed, std::string_view feature) const;
  /// Any instruction may overwrite the workspace.
  static void checkLasting(const proto::Buffer &buffer, std::string_view name);
  void checkBuffer(const proto::Buffer &buffer, Access access, std::string_view name) const;
  void checkArray(const proto::Buffer &buffer, int64_t elements, int64_t width, Access access,
                  std::string_view name) const;
  void checkView(const proto::View &view, const Shape &shape, int64_t width, Access access,
                 std::string_view name) const;

  const proto::Program &program;
  bool isForGpu;
  /// The size of the space WORKSPACE.
  int64_t workspaceSize;

private:
  int64_t getMemorySize(proto::Buffer::Space space) const;
};

} // namespace autopar::validation

#endif // AUTOPAR_LIB_EXECUTABLE_VALIDATION_BUFFERS_H
