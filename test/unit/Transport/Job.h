#ifndef AUTOPAR_TEST_UNIT_TRANSPORT_JOB_H
#define AUTOPAR_TEST_UNIT_TRANSPORT_JOB_H

#include "../Core/Support.h"
#include "autopar/Runtime/Collectives/World.h"

#include <barrier>
#include <functional>

namespace autopar::test {

/// Runs a job of four ranks on the transport that the parameter names: "threads", "wire",
/// "callbacks", or under mpirun, "mpi".
class Job : public testing::TestWithParam<std::string> {
public:
  static constexpr int numRanks = 4;
  static std::vector<std::string> getTransports();
  /// Those on which each rank has a World of its own.
  static std::vector<std::string> getWires();

protected:
  /// Runs `body` for each rank of this process at once. An Error fails the test.
  void runRanks(const std::function<void(Transport &)> &body) const;
  void runProcesses(const std::function<void(int rank, const WorldOptions &)> &body) const;
  /// Waits for all ranks without the transport, so that no failure catches one still starting.
  void meet() const;

  /// Pieces are small, so that every transfer is split.
  WorldOptions options = {.timeoutSeconds = 60, .pieceBytes = 64};

private:
  mutable std::barrier<> barrier{numRanks};
};

/// The ends of a wire in this process. No send completes before it is received.
std::vector<std::shared_ptr<Wire>> createMemoryWires(int numRanks);

} // namespace autopar::test

#endif // AUTOPAR_TEST_UNIT_TRANSPORT_JOB_H
