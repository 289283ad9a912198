#ifndef AUTOPAR_RUNTIME_DEVICE_DEVICE_H
#define AUTOPAR_RUNTIME_DEVICE_DEVICE_H

#include "autopar/IO/HostTensor.h"
#include "autopar/executable.pb.h"

#include <array>
#include <chrono>
#include <dlpack/dlpack.h>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>

namespace autopar {

class Transport;

/// A device's memory, freed with its last owner.
using Memory = std::shared_ptr<std::byte>;
/// The device's handles of a library's kernels, in the order of its symbols. Keeps it loaded.
using Kernels = std::shared_ptr<const std::vector<void *>>;

/// Gives `bytes` of the device's memory that start at a multiple of 64, on a GPU of 256, or null.
/// It need not be zeroed.
using Allocator = std::function<Memory(int64_t bytes)>;

/// What a program's buffers and kernel indices mean on one rank.
struct Bindings {
  std::array<Memory, proto::Buffer::Space_ARRAYSIZE> spaces;
  /// `workspaceBytes`, a multiple of 64, for each of the device's threads.
  Memory workspace;
  int64_t workspaceBytes = 0;
  /// What a GPU must allocate if attention that was meant for cuDNN has to run blockwise.
  int64_t fallbackWorkspaceBytes = 0;
  Kernels kernels;
  /// For a program that reads another's state: by the offset of each of its tensors, what to add.
  std::map<int64_t, int64_t> stateShifts;

  std::byte *getAddress(const proto::Buffer &buffer) const {
    auto next = stateShifts.upper_bound(buffer.offset());
    bool isShifted = buffer.space() == proto::Buffer::STATE && next != stateShifts.begin();
    return spaces[buffer.space()].get() + buffer.offset() +
           (isShifted ? std::prev(next)->second : 0);
  }
  std::byte *getWorkspace(int thread) const { return workspace.get() + thread * workspaceBytes; }
};

struct TimeSpan {
  std::chrono::steady_clock::time_point begin, end;
};

/// Runs one entry on a device. Both ways of running return once the device has finished.
class EntryRunner {
public:
  virtual ~EntryRunner() = default;

  /// `issue` makes the entry's calls, the same each time, so a device may replay them instead.
  virtual void run(FunctionRef<void()> issue) = 0;
  /// Has `issue(index)` make each of `count` calls, and says when the device worked on them.
  virtual std::vector<TimeSpan> trace(int count, FunctionRef<void(int)> issue) = 0;
  /// One of the last run's results in host memory, valid until the device's next use.
  virtual const std::byte *getResult(std::span<const std::byte> result) = 0;
};

/// Holds a rank's next inputs while its device works on the present ones. It is used by one thread
/// at a time, which need not be the device's. Only `read` needs the device to be alive.
class InputArea {
public:
  struct Piece {
    size_t offset;
    std::span<std::byte> target;
  };

  virtual ~InputArea() = default;

  /// Has `produce` write the area's first `bytes` to host memory, and starts their transfer.
  virtual void write(size_t bytes, FunctionRef<void(std::byte *)> produce) = 0;
  /// Copies parts of the area to the device's memory, in the order of the device's own work.
  virtual void read(std::span<const Piece> pieces) = 0;
};

/// One rank's memory and computation, used by one thread at a time. Its work happens in the order
/// of the calls, but may still be under way when they return.
class Device : public DeviceTensors {
public:
  virtual int getNumThreads() const = 0;
  /// Throws Error if the device's memory lacks `bytes`, which is better known before it is taken.
  virtual void requireMemory(int64_t bytes) = 0;
  /// Zeroed memory that starts at a multiple of 64. Throws Error, naming `purpose`.
  virtual Memory allocate(int64_t bytes, std::string_view purpose) = 0;
  virtual void fill(std::span<std::byte> target, std::byte value) = 0;
  /// Fills `target` with what `produce` writes to the host memory that it is given.
  virtual void upload(std::span<std::byte> target, FunctionRef<void(std::byte *)> produce) = 0;
  /// The bytes of `source` in host memory, valid until the device's next use.
  virtual const std::byte *download(std::span<const std::byte> source) = 0;

  /// Copies a shard from a tensor that checkTensor accepts. An admitted one must live until
  /// `finish`, or an entry's run, returns.
  virtual void uploadShard(std::span<std::byte> target, const DLTensor &tensor, const Shard &shard,
                           proto::DType dtype) = 0;
  /// The area's memory never comes from an Allocator. Throws Error if there is too little.
  virtual std::unique_ptr<InputArea> createInputArea(size_t bytes) = 0;
  /// Waits for all work so far.
  virtual void finish() = 0;

  /// Throws Error if this device cannot run the kernels. Devices made together share the result.
  virtual Kernels load(const proto::KernelLibrary &library) = 0;
  /// Resolves a valid instruction, other than a start or a wait, into a call that allocates
  /// nothing. Both arguments and the device must outlive the call.
  virtual std::function<void()> prepare(const proto::Instruction &instruction,
                                        const Bindings &bindings) = 0;
  /// `results` is what the host reads after each run. The device must outlive the runner.
  virtual std::unique_ptr<EntryRunner>
  prepareEntry(const std::string &name, std::vector<std::span<const std::byte>> results) = 0;
  /// Whether entries are replayed as graphs, given the instructions that have been prepared.
  virtual bool replaysEntries() const { return false; }
  /// From now on they are not. NCCL wants all ranks of a collective to capture it, or none.
  virtual void forgoReplay() {}
  /// Lets the transport's prepared requests start. All ranks call it together. From then on the
  /// device's waits end if the job fails, so it may be used only while the transport lives.
  virtual void connect(Transport &transport, std::span<std::byte> staging) = 0;
};

/// The devices of `count` ranks. This process's cores, or AUTOPAR_THREADS, are divided among
/// `sharers` ranks, by default these. `reserved` cores are left to ranks that drive GPUs.
std::vector<std::unique_ptr<Device>> createCpuDevices(int count, int sharers = 0,
                                                      const Allocator &allocator = nullptr,
                                                      int reserved = 0);

struct GpuOptions {
  /// Default: the GPU of `stream`, or else that of the thread's current context, or else 0.
  std::optional<int> ordinal;
  /// See TrainerOptions.
  void *stream = nullptr;
  Allocator allocator;
  bool usesGraphs = true, usesCudnn = true, usesGroupedMatmul = true, usesEpilogues = true;
};

/// Throws Error if there is no such GPU, no driver for it, or no GPU runtime in this build.
std::unique_ptr<Device> createGpuDevice(const GpuOptions &options);

} // namespace autopar

#endif // AUTOPAR_RUNTIME_DEVICE_DEVICE_H
