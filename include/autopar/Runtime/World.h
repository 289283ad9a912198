#ifndef AUTOPAR_RUNTIME_WORLD_H
#define AUTOPAR_RUNTIME_WORLD_H

#include "autopar/Runtime/FunctionRef.h"
#include "autopar/Runtime/Transport.h"

namespace autopar {

/// This process's part in a job: the ranks that run here, and a way to the other processes. Every
/// process makes the same calls in the same order, while none of its ranks is running.
class World {
public:
  virtual ~World() = default;

  virtual int getProcess() const = 0;
  virtual int getNumProcesses() const = 0;
  /// Those of the ranks in this process, ascending. Process 0 has rank 0.
  virtual std::span<const std::unique_ptr<Transport>> getTransports() = 0;
  /// The ranks that share this machine's memory, ascending.
  virtual std::vector<int> getRanksOnMachine() const = 0;
  /// The number of ranks that divide the cores on which this process may run.
  virtual int getNumRanksOnCores() const = 0;

  /// What each process passes, by process. Throws Error, naming `purpose`, if one does not come.
  virtual std::vector<std::string> gather(std::string_view bytes, std::string_view purpose) = 0;

  /// Runs `attempt`. If it throws in any process, throws the first one's message in all, so that
  /// they go on alike.
  void together(std::string_view purpose, FunctionRef<void()> attempt);
};

struct WorldOptions {
  /// "threads".
  std::string transport = "threads";
};

/// Throws Error if the transport is unknown, or does not have `numRanks`.
std::unique_ptr<World> createWorld(const WorldOptions &options, int numRanks);

} // namespace autopar

#endif // AUTOPAR_RUNTIME_WORLD_H
