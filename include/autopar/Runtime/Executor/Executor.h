#ifndef AUTOPAR_RUNTIME_EXECUTOR_EXECUTOR_H
#define AUTOPAR_RUNTIME_EXECUTOR_EXECUTOR_H

#include "autopar/Executable/LoadedExecutable.h"
#include "autopar/IO/HostTensor.h"
#include "autopar/Runtime/Collectives/Transport.h"
#include "autopar/Runtime/Device/DebugSwitches.h"
#include "autopar/Runtime/Device/Device.h"
#include "autopar/Support/Interrupt.h"

namespace autopar {

/// One run of one instruction.
struct TimedInstruction {
  const proto::Entry *entry;
  int index;
  std::chrono::steady_clock::time_point begin, end;
};

/// The memory that a rank's executors borrow. Those of several batch shapes take turns in it, so
/// each part is as large as the largest needs.
struct Arenas {
  Memory state, scratch, workspace, staging;
  int64_t stagingBytes = 0;
  /// Whether a weight has been set since its resident 16-bit copy was made.
  std::shared_ptr<bool> hasStaleCopies = std::make_shared<bool>(false);

  /// The first program decides the size of the state.
  using Programs = std::span<const proto::Program *const>;
  /// Throws Error if the device lacks the memory.
  static Arenas allocate(Programs programs, Device &device);
  /// Keeps the state, and replaces the rest. No executor may hold the old memory.
  void reallocate(Programs programs, Device &device);
  /// The total includes the constants, of which each executor has its own.
  static int64_t getRequiredBytes(Programs programs, const Device &device);
  /// The workspace of one thread.
  static int64_t getWorkspaceBytes(const proto::Program &program);
};

/// One rank's program, resolved once.
class Executor {
public:
  /// The first three references must outlive the executor. See Bindings for `stateShifts`.
  Executor(const LoadedExecutable &executable, Device &device, Transport &transport,
           const Arenas &arenas, Kernels kernels, DebugSwitches switches,
           std::map<int64_t, int64_t> stateShifts = {});
  Executor(const Executor &) = delete;
  Executor &operator=(const Executor &) = delete;

  /// Copy this rank's shard from a full tensor that checkTensor accepts.
  void setState(int index, const DLTensor &tensor);
  /// Has `produce` write this rank's shard, densely, to the host memory that it is given.
  void fillState(int index, FunctionRef<void(std::byte *)> produce);
  /// After either call on a weight, the next `run` that computes first makes the weights' resident
  /// 16-bit copies anew. That may communicate, so all ranks must do it, or none.
  bool hasStaleCopies() const { return *areCopiesStale && findEntry(program, "round") != nullptr; }
  void markCopiesStale() { *areCopiesStale = true; }
  /// With `isShard`, the tensor is only the rank's shard.
  void setInput(int index, const DLTensor &tensor, bool isShard = false);
  /// Where the rank's shard of an input lies on the device.
  std::span<std::byte> getInputMemory(int index) const { return getBytes(program.inputs(index)); }
  int getRank() const { return transport.getRank(); }
  const Shape &getInputShape(int index) const { return inputShapes[index]; }
  /// The shard that covers all of a tensor of that shape.
  const Shard &getDenseInput(int index) const { return denseInputs[index]; }
  const Shard &getStateShard(int index) const { return stateShards[index]; }
  Device &getDevice() const { return device; }
  /// A buffer's bytes in host memory, valid until the executor's next use.
  const std::byte *read(const proto::Buffer &buffer) const;
  /// The same for an output, a check or a condition of the entry that ran last, and cheaper.
  const std::byte *readResult(const proto::Buffer &buffer) const;

  // An entry that the program lacks does nothing and has no checks.

  /// Throws Error, naming the rank and the instruction's location.
  ///
  /// CPU ranks of one process may share an `interrupt`. The first to update the state holds it off.
  /// If it is due before that, all skip their computation and only finish the collectives, which
  /// keeps the transport in order. The caller must then `undo` the entry on every rank.
  void run(std::string_view entryName, Interrupt *interrupt = nullptr);
  void undo(std::string_view entryName);
  /// Makes `run` throw at its next instruction, now and later. Any thread may call it.
  void stop() { isStopped = true; }
  /// Throws Error if an index was out of range in the entry, which is the last that ran.
  void examineChecks(std::string_view entryName) const;

  /// From now on `run` notes when each instruction ran, which allocates.
  void startTrace() { trace.emplace(); }
  /// What has run since `startTrace`, in order.
  std::vector<TimedInstruction> stopTrace();

  /// It is called on the rank's thread for each Tap, with the shard's elements.
  using Observer = std::function<void(const proto::Tap &, const std::byte *)>;
  void setObserver(Observer given) { observer = std::move(given); }

private:
  struct ResolvedEntry {
    const proto::Entry *message;
    std::vector<std::function<void()>> calls;
    std::unique_ptr<EntryRunner> runner;
    /// By instruction: the request that it starts, or null.
    std::vector<Request *> started;
    /// The first instruction that updates the state for good.
    int commit = 0;
    /// The state that those before it write, each with room for its old value.
    std::vector<std::pair<std::span<std::byte>, std::vector<std::byte>>> backups;
  };

  ResolvedEntry resolve(const proto::Entry &entry);
  std::span<std::byte> getBytes(const proto::Buffer &buffer) const;
  void skip(const ResolvedEntry &entry, int index);
  void poisonScratch();
  Memory uploadConstant(std::span<const std::byte> bytes, std::string_view purpose);

  const LoadedExecutable &executable;
  Device &device;
  Transport &transport;
  const proto::Program &program;
  DebugSwitches switches;
  Bindings bindings;
  std::shared_ptr<bool> areCopiesStale;
  /// The ranges of the scratch memory that hold no input.
  std::vector<Interval> workingRanges;
  std::vector<Shard> stateShards, inputShards;
  /// The shapes of the inputs' shards, and for each a shard that covers all of that shape.
  std::vector<Shape> inputShapes;
  std::vector<Shard> denseInputs;
  std::vector<std::unique_ptr<Request>> requests;
  /// After the requests, since a graph must die before what it has captured.
  std::vector<ResolvedEntry> entries;
  EntryRunner *lastRunner = nullptr;
  std::optional<std::vector<TimedInstruction>> trace;
  Observer observer;
  /// What the collectives of an interrupted entry write in the place of the state.
  std::vector<std::vector<std::byte>> discarded;
  std::atomic<bool> isStopped = false;
};

} // namespace autopar

#endif // AUTOPAR_RUNTIME_EXECUTOR_EXECUTOR_H
