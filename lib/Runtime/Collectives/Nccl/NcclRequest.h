#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_NCCLREQUEST_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_NCCLREQUEST_H

#include "CommStream.h"
#include "Communicator.h"
#include "Lowering.h"

namespace autopar::nccl {

/// The compute stream and the staging memory, which are known only once the transport is connected.
struct Connection {
  CUstream compute = nullptr;
  std::span<std::byte> staging;
};

/// Runs a lowered collective on a communication stream. `start` makes that stream wait for the
/// compute stream, and `wait` does the reverse, so both can be captured.
class NcclRequest final : public Request {
public:
  /// `communicator` is null if the collective has no group.
  NcclRequest(LoweredCollective lowered, Wait waited, const Connection &connection,
              CommStream &commStream, Communicator *communicator, Watchdog &watchdog);
  ~NcclRequest() override;

  void start(const std::byte *source, std::byte *target) override;
  void wait() override;
  /// Those that work in place on one communicator become one group of NCCL's.
  static void startTogether(std::span<const Transport::Start> starts);

private:
  /// This request is the first of the group, and its events serve them all.
  void startGroup(std::span<const Transport::Start> group);
  bool canJoin(const NcclRequest &other) const;
  void callOperation(ncclComm_t handle, const std::byte *source, std::byte *target) const;
  void callMessages(ncclComm_t handle, const std::byte *source, std::byte *target) const;

  LoweredCollective lowered;
  Wait waited;
  const Connection &connection;
  CommStream &commStream;
  Communicator *communicator;
  Watchdog &watchdog;
  uint32_t number;
  /// This rank's position in the collective's group.
  int64_t position;
  cuda::Event ready, done;
  /// The request whose `done` follows this one's work, between its start and its wait.
  NcclRequest *leader = nullptr;
  /// Whether the compute stream has yet to wait for `done`.
  bool isAhead = false;
};

} // namespace autopar::nccl

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_NCCLREQUEST_H
