#ifndef AUTOPAR_RUNTIME_COLLECTIVES_WORLD_H
#define AUTOPAR_RUNTIME_COLLECTIVES_WORLD_H

#include "autopar/Runtime/Collectives/Transport.h"
#include "autopar/Runtime/Wire.h"
#include "autopar/Strategy/Mapping.h"
#include "autopar/Support/FunctionRef.h"

#include <optional>

namespace autopar {

/// This process's part in a job: the ranks that run here, and a way to the other processes. Every
/// process makes the same calls in the same order, while none of its ranks is running.
class World {
public:
  virtual ~World() = default;

  virtual int getProcess() const = 0;
  virtual int getNumProcesses() const = 0;
  /// The transports of this process's ranks, in rank order. Process 0 has rank 0.
  virtual std::span<const std::unique_ptr<Transport>> getTransports() = 0;
  /// The ranks that share this node's memory, ascending.
  virtual std::vector<int> getRanksOnNode() const = 0;
  /// The ranks that divide the cores on which this process may run.
  virtual std::vector<int> getRanksOnCores() const = 0;
  /// The ordinal of this process's GPU, if the job prescribes one.
  std::optional<int> getGpu() const { return gpu; }
  void setGpu(std::optional<int> ordinal) { gpu = ordinal; }
  /// How long a rank waits for a peer.
  double getTimeoutSeconds() const { return timeLimit; }
  void setTimeoutSeconds(double seconds) { timeLimit = seconds; }

  /// Returns the bytes that each process passes. Throws Error, naming `purpose`, if a process does
  /// not arrive.
  virtual std::vector<std::string> gather(std::string_view bytes, std::string_view purpose) = 0;
  /// Returns the number that each process passes, valid until the next call. Every step calls it,
  /// so it does not allocate. `gather` begins with the same exchange, of sizes.
  virtual std::span<const int64_t> gatherNumbers(int64_t own, std::string_view purpose) = 0;

  /// Runs `attempt`. If it throws in any process, all processes throw the first one's message, so
  /// that they stay in step.
  void together(std::string_view purpose, FunctionRef<void()> attempt);
  /// Like `together`, and returns whether `attempt` gave the same checksum in all processes. That
  /// costs no extra message.
  bool agree(std::string_view purpose, FunctionRef<uint64_t()> attempt);
  /// Checks the sizes that `gather` exchanges first. Throws Error if a number is not a size, which
  /// means that its process is in another call.
  static void requireSizes(std::span<const int64_t> numbers, std::string_view purpose);

private:
  std::optional<int> gpu;
  double timeLimit = defaultTimeoutSeconds;
};

struct WorldOptions {
  /// "threads", "mpi" or "gloo" for CPUs, and "nccl" for GPUs. A job with both takes those for
  /// CPUs. If it is empty, the processes that mpirun, srun or torchrun has started join, and one
  /// process runs all ranks.
  std::string transport;
  /// How long a rank waits for a peer before it stops the job; it may be infinite. 0 means
  /// AUTOPAR_TIMEOUT, or else `defaultTimeoutSeconds`.
  double timeoutSeconds = 0;
  /// What MPI_Comm_c2f gives for the job's communicator, which chooses "mpi" on CPUs. Default:
  /// MPI_COMM_WORLD.
  std::optional<int64_t> mpiCommunicator;
  /// The embedder's own transport, used instead of the named one. It serves one trainer. On GPUs it
  /// replaces MPI, and carries only start-up messages and errors.
  std::shared_ptr<Wire> wire;
  /// The longest message on a wire: a multiple of 8 up to 2^30, the same on all ranks. 0 chooses it
  /// by the number of ranks.
  int64_t pieceBytes = 0;
  /// For "nccl": an ncclComm_t of all ranks, in the place of MPI. It is split, and then left alone.
  void *ncclCommunicator = nullptr;
  /// The ordinal of this process's GPU, if it has one. Default: by the rank's place on its node.
  std::optional<int> gpu;
  /// Gives each rank its GPU. It is an error if the launcher has grouped the ranks into nodes
  /// differently.
  std::optional<Mapping> mapping;
};

/// The transport that an empty name stands for under this process's launcher. Throws Error if that
/// has started several processes, but not one for each rank.
std::string chooseTransport(int numRanks, bool isForGpu);

/// Throws Error if the transport is unknown, is for the other kind of device, or does not have
/// `numRanks`.
std::unique_ptr<World> createWorld(const WorldOptions &options, int numRanks,
                                   bool isForGpu = false);

/// The same for a job in which the ascending `gpuRanks` are GPUs, and the others CPUs.
std::unique_ptr<World> createMixedWorld(const WorldOptions &options, int numRanks,
                                        const std::vector<int> &gpuRanks);

} // namespace autopar

#endif // AUTOPAR_RUNTIME_COLLECTIVES_WORLD_H
