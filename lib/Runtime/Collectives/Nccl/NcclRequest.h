#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_NCCLREQUEST_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_NCCLREQUEST_H

#include "Communicator.h"
#include "Lane.h"
#include "Plan.h"

namespace autopar::nccl {

/// What a request learns only once all ranks have said what they need.
struct Connection {
  CUstream compute = nullptr;
  std::span<std::byte> staging;
};

/// Runs a plan on a lane. `start` makes the lane wait for the compute stream, and `wait` the
/// reverse, so both can be captured.
class NcclRequest final : public Request {
public:
  /// `communicator` is null if the plan has no group.
  NcclRequest(Plan plan, Wait waited, const Connection &connection, const Lane &lane,
              Communicator *communicator, Watchdog &watchdog);
  ~NcclRequest() override;

  void start(const std::byte *source, std::byte *target) override;
  void wait() override;

private:
  void callOperation(ncclComm_t handle, const std::byte *source, std::byte *target) const;
  void callMessages(ncclComm_t handle, const std::byte *source, std::byte *target) const;

  Plan plan;
  Wait waited;
  const Connection &connection;
  const Lane &lane;
  Communicator *communicator;
  Watchdog &watchdog;
  uint32_t number;
  /// This rank's place in the plan's group.
  int64_t position;
  cuda::Event ready, done;
  bool isStarted = false;
};

} // namespace autopar::nccl

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_NCCLREQUEST_H
