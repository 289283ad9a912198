#ifndef AUTOPAR_RUNTIME_TRAINER_LOCALRANKS_H
#define AUTOPAR_RUNTIME_TRAINER_LOCALRANKS_H

#include "autopar/Runtime/Collectives/World.h"
#include "autopar/Runtime/Executor/Executor.h"
#include "autopar/Runtime/Trainer/Executables.h"
#include "autopar/Support/Workers.h"

namespace autopar {

struct TrainerOptions {
  WorldOptions world;
  /// Supplies every rank's arenas. Default: the system.
  Allocator allocator;
  /// For a GPU: the CUstream or cudaStream_t on which the caller writes its tensors and uses the
  /// allocator's memory. The trainer's work on them waits for it. Default: the legacy default
  /// stream.
  void *stream = nullptr;
};

/// Where the time of one step went. A rank was idle for `wallSeconds - seconds + blockedSeconds`.
struct Timings {
  struct Rank {
    /// The time spent copying the rank's inputs and running its entries.
    double seconds = 0;
    /// The part of `seconds` in which the rank was blocked in a wait.
    double blockedSeconds = 0;
  };
  double wallSeconds = 0;
  /// The ranks of this process.
  std::vector<Rank> ranks;
};

/// The ranks of a job that run in this process, each with its memory and, unless it is a lone GPU,
/// a thread.
class LocalRanks {
public:
  /// The state starts as zero. Throws Error, in all processes, unless they hold the same
  /// executables, these can share a state, and each process has the memory for them.
  LocalRanks(Executables executables, const TrainerOptions &options);

  /// Adds an executable, which shares the state or only reads a part of it. All processes call it
  /// together. After an Error they are as before.
  void add(std::shared_ptr<const LoadedExecutable> executable);

  /// A shape is an index into the executables. The first describes the state.
  int getNumShapes() const { return static_cast<int>(executables.size()); }
  const LoadedExecutable &getExecutable(int shape = 0) const { return *executables[shape]; }
  const Executables &getExecutables() const { return executables; }
  /// No other object has the same while a copy of it lives.
  const std::shared_ptr<const void> &getIdentity() const { return identity; }
  World &getWorld() const { return *world; }
  /// The executors of this process's ranks, in rank order.
  std::span<const std::unique_ptr<Executor>> getExecutors(int shape = 0) const {
    return executors[shape];
  }
  /// Whether one of this process's ranks is a GPU.
  bool hasGpu() const;
  /// The device that accepts only those of the caller's tensors that all of these ranks can read.
  Device &getAdmittingDevice() const;

  /// Runs `job(index, executor)` on the thread of each rank, which for a lone GPU is the caller's.
  /// If one throws, all ranks of the job stop, and this object is no longer healthy.
  void run(FunctionRef<void(int, Executor &)> job, int shape = 0);
  /// The time that `run` has taken on each rank since `resetTimings`.
  std::span<const Timings::Rank> getTimings() const { return timings; }
  void resetTimings();

  /// Writes a full state tensor densely to `target`, in every process whose target is not null.
  /// Under local SGD, floats are the mean of the replicas' values.
  void gatherState(int index, std::byte *target) const;

  /// Throws Error with `reason`, and so does every later `requireHealthy`.
  [[noreturn]] void fail(const std::string &reason);
  void requireHealthy() const;
  /// Stops all ranks of the job. Any thread may call it, also while another is in `run`.
  void abort(const std::string &reason);

private:
  void requireSameExecutables() const;
  void createDevices(const TrainerOptions &options);
  std::vector<const proto::Program *> getPrograms(int rank, int numShapes) const;
  bool isOnGpu(size_t index) const;
  /// The memory that the first `numShapes` executables need on a device's GPU or node.
  int64_t getRequiredBytes(size_t index, int numShapes) const;
  /// Loads the kernels of the executables from `known` on, and requires the memory that they add.
  void load(int known);
  void allocate(const TrainerOptions &options);
  void createExecutors();
  /// Gives all executables new memory beside the state, and new executors.
  void rebind();
  /// Runs `prepare`, which makes executors, in all processes, and then lets them communicate.
  void start(FunctionRef<void()> prepare);
  /// Takes only the shards of one replica under local SGD, or with -1 those of any.
  void gatherCopy(int index, int64_t replica, std::byte *target) const;

  Executables executables;
  std::shared_ptr<const void> identity = std::make_shared<char>();
  DebugSwitches switches;
  bool hasOwnAllocator = false;
  std::vector<std::unique_ptr<Device>> devices;
  /// The kernels of each shape, for CPUs and for the GPU.
  std::vector<std::array<Kernels, 2>> kernels;
  /// The arenas of each device. Like the devices, they outlive the transports that use the staging
  /// memory.
  std::vector<Arenas> arenas;
  std::unique_ptr<World> world;
  /// The executors of each shape.
  std::vector<std::vector<std::unique_ptr<Executor>>> executors;
  /// Held while they are replaced, and by `abort`.
  std::mutex executorsMutex;
  std::unique_ptr<Workers> threads;
  std::vector<Timings::Rank> timings;
  /// Under local SGD, the axes along which state may differ although its layout says otherwise.
  Axes localAxes;
  /// Why a rank stopped in the middle of a call, after which the state cannot be trusted.
  std::string failure;
  std::atomic<bool> isAborted = false;
};

} // namespace autopar

#endif // AUTOPAR_RUNTIME_TRAINER_LOCALRANKS_H
