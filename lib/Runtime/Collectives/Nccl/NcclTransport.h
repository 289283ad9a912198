#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_NCCLTRANSPORT_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_NCCLTRANSPORT_H

#include "Groups.h"
#include "HostGather.h"
#include "NcclRequest.h"

#include <set>

namespace autopar::nccl {

/// Runs collectives with NCCL. Kernels of several communicators deadlock unless they start in one
/// order on all GPUs, so all share one stream. If NCCL keeps the host's order itself, as
/// NCCL_LAUNCH_ORDER_IMPLICIT asks, each communicator number has a stream, and exchanges another.
class NcclTransport final : public Transport, Watchdog::Subject {
public:
  /// `wire` carries errors between ranks, and may be null. It must outlive the transport.
  /// `ranks`, ascending, are the job's ranks that are GPUs.
  NcclTransport(cuda::Context gpu, WireTransport *wire, int rank, std::vector<int> ranks,
                double timeoutSeconds);
  ~NcclTransport() override;

  /// All ranks call one of these first: with the same id, or with the embedder's communicator.
  void join(const ncclUniqueId &id);
  void join(ncclComm_t parent);
  // See World and HostGather.
  std::span<const int64_t> gatherNumbers(int64_t own, std::string_view purpose);
  std::vector<std::string> gather(std::string_view bytes, std::string_view purpose);

  int getRank() const override { return watchdog.getRank(); }
  int getNumRanks() const override { return static_cast<int>(startUp.group.size()); }
  /// Only the GPU waits, and the host does not see for how long.
  std::chrono::nanoseconds getBlockedTime() const override { return {}; }
  std::unique_ptr<Request> prepare(ResolvedCollective collective) override;
  void abort(const std::string &reason) override { watchdog.fail(reason); }
  void connect(void *stream, std::span<std::byte> staging) override;
  void startTogether(std::span<const Start> starts) override { NcclRequest::startTogether(starts); }
  void rejoin() override;
  void check() const override;

private:
  std::optional<uint32_t> findWait() const override;
  std::optional<std::string> findError() override;
  void endWaits() override;

  /// This rank's number in the communicator of all GPUs.
  int getPosition() const;
  CommStream &getCommStream(int number);
  Communicator &getCommunicator(const Group &group);
  Communicator &getEveryone() { return getCommunicator({0, startUp.group}); }

  cuda::Context gpu;
  Wait startUp;
  Connection connection;
  int64_t stagingBytes = 0;
  bool ordersImplicitly, hasWarned = false;
  /// The groups that requests have been prepared for since the last `connect`, and all that exist.
  std::set<Group> wanted, made;

  /// Guards the two maps against the watchdog's thread.
  mutable std::mutex mutex;
  std::map<int, CommStream> commStreams;
  std::map<Group, Communicator> communicators;
  std::optional<HostGather> hostGather;
  mutable Watchdog watchdog;
};

} // namespace autopar::nccl

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_NCCLTRANSPORT_H
