#ifndef AUTOPAR_RUNTIME_DEVICE_H
#define AUTOPAR_RUNTIME_DEVICE_H

#include "autopar/Runtime/FunctionRef.h"
#include "autopar/executable.pb.h"

#include <array>
#include <functional>
#include <memory>
#include <span>

namespace autopar {

/// A device's memory, freed with its last owner.
using Memory = std::shared_ptr<std::byte>;
/// The device's handles of a library's kernels, in the order of its symbols. Keeps it loaded.
using Kernels = std::shared_ptr<const std::vector<void *>>;

/// Gives `bytes` of memory that start at a multiple of 64, or null. It need not be zeroed.
using Allocator = std::function<Memory(int64_t bytes)>;

/// What a program's buffers and kernel indices mean on one rank.
struct Bindings {
  std::array<Memory, proto::Buffer::Space_ARRAYSIZE> spaces;
  /// `workspaceBytes`, a multiple of 64, for each of the device's threads.
  Memory workspace;
  int64_t workspaceBytes = 0;
  Kernels kernels;

  std::byte *getAddress(const proto::Buffer &buffer) const {
    return spaces[buffer.space()].get() + buffer.offset();
  }
  std::byte *getWorkspace(int thread) const { return workspace.get() + thread * workspaceBytes; }
};

/// One rank's memory and computation, used by one thread at a time.
class Device {
public:
  virtual ~Device() = default;

  virtual int getNumThreads() const = 0;
  /// Zeroed memory that starts at a multiple of 64. Throws Error, naming `purpose`.
  virtual Memory allocate(int64_t bytes, std::string_view purpose) = 0;
  /// Fills `target` with what `produce` writes to the host memory that it is given.
  virtual void upload(std::span<std::byte> target, FunctionRef<void(std::byte *)> produce) = 0;
  /// The bytes of `source` in host memory, valid until the device's next use.
  virtual const std::byte *download(std::span<const std::byte> source) = 0;

  /// Throws Error if this device cannot run the kernels. Devices made together share the result.
  virtual Kernels load(const proto::KernelLibrary &library) = 0;
  /// Resolves a valid instruction, other than a start or a wait, into a call that allocates
  /// nothing. Both arguments and the device must outlive the call.
  virtual std::function<void()> prepare(const proto::Instruction &instruction,
                                        const Bindings &bindings) = 0;
};

/// The devices of `count` ranks. This process's cores, or AUTOPAR_THREADS, are divided among
/// `sharers` ranks, by default these.
std::vector<std::unique_ptr<Device>> createCpuDevices(int count, int sharers = 0,
                                                      const Allocator &allocator = nullptr);

} // namespace autopar

#endif // AUTOPAR_RUNTIME_DEVICE_H
