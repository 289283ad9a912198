#include "NcclRequest.h"

#include "autopar/Core/Executable.h"
#include "autopar/Support/Error.h"

namespace autopar::nccl {

using cuda::getDriver;

static ncclDataType_t getType(proto::DType dtype) {
  switch (dtype) {
  case proto::F64:
    return ncclFloat64;
  case proto::F32:
    return ncclFloat32;
  case proto::F16:
    return ncclFloat16;
  case proto::BF16:
    return ncclBfloat16;
  case proto::I64:
    return ncclInt64;
  case proto::I32:
    return ncclInt32;
  case proto::I8:
    return ncclInt8;
  default:
    return ncclUint8;
  }
}

static ncclRedOp_t getReduction(Reduction reduction) {
  if (reduction == Reduction::Sum)
    return ncclSum;
  return reduction == Reduction::Max ? ncclMax : ncclMin;
}

NcclRequest::NcclRequest(Plan given, Wait wait, const Connection &connection, const Lane &lane,
                         Communicator *communicator, Watchdog &watchdog)
    : plan(std::move(given)), waited(std::move(wait)), connection(connection), lane(lane),
      communicator(communicator), watchdog(watchdog), number(watchdog.add(waited)),
      position(std::ranges::find(plan.group, watchdog.getRank()) - plan.group.begin()),
      ready(lane.createEvent()), done(lane.createEvent()) {}

/// After a failure between a start and its wait, only the lane knows that it uses the buffers.
NcclRequest::~NcclRequest() {
  if (isStarted)
    lane.drain();
}

void NcclRequest::start(const std::byte *source, std::byte *target) {
  watchdog.check();
  if (connection.compute == nullptr)
    throw Error(waited.description + " is started before the transport is connected");
  if (isStarted)
    throw Error(waited.description + " is started again before its wait");
  cuda::Context::Scope scope(lane);
  isStarted = true;
  getDriver().cuEventRecord(ready.get(), connection.compute);
  getDriver().cuStreamWaitEvent(lane.getStream(), ready.get(), CU_EVENT_WAIT_DEFAULT);

  std::byte *staging = connection.staging.data();
  if (plan.clearsStaging)
    lane.fill(staging, std::byte{0}, plan.stagingBytes);
  if (source != target)
    lane.copyBoxes(plan.keeps, target, source);
  lane.copyBoxes(plan.packs, staging, source);
  if (plan.operation || !plan.sends.empty() || !plan.receives.empty()) {
    lane.mark(number);
    communicator->call(waited, [&](ncclComm_t handle) {
      if (plan.operation)
        callOperation(handle, source, target);
      else
        callMessages(handle, source, target);
    });
    lane.mark(0);
  }
  lane.copyBoxes(plan.unpacks, target, staging);
  getDriver().cuEventRecord(done.get(), lane.getStream());
}

void NcclRequest::wait() {
  watchdog.check();
  if (!isStarted)
    throw Error(waited.description + " is waited for, but was not started");
  cuda::Context::Scope scope(lane);
  getDriver().cuStreamWaitEvent(connection.compute, done.get(), CU_EVENT_WAIT_DEFAULT);
  isStarted = false;
}

void NcclRequest::callOperation(ncclComm_t handle, const std::byte *source,
                                std::byte *target) const {
  const auto &[kind, dtype, reduction, count] = plan.operation.value();
  if (plan.stagingBytes > 0) {
    // In place, a member's own piece lies where it does in the whole.
    std::byte *whole = connection.staging.data();
    std::byte *own = whole + position * count * getByteWidth(dtype);
    source = kind == StepKind::AllGather ? own : whole;
    target = kind == StepKind::ReduceScatter ? own : whole;
  }
  const Nccl &nccl = getNccl();
  if (kind == StepKind::AllGather)
    nccl.ncclAllGather(source, target, count, getType(dtype), handle, lane.getStream());
  else
    (kind == StepKind::AllReduce ? nccl.ncclAllReduce : nccl.ncclReduceScatter)(
        source, target, count, getType(dtype), getReduction(reduction), handle, lane.getStream());
}

void NcclRequest::callMessages(ncclComm_t handle, const std::byte *source,
                               std::byte *target) const {
  const Nccl &nccl = getNccl();
  std::byte *staging = connection.staging.data();
  nccl.ncclGroupStart();
  try {
    for (const auto &[peer, isStaged, offset, bytes] : plan.sends)
      nccl.ncclSend((isStaged ? staging : source) + offset, bytes, ncclUint8, peer, handle,
                    lane.getStream());
    for (const auto &[peer, isStaged, offset, bytes] : plan.receives)
      nccl.ncclRecv((isStaged ? staging : target) + offset, bytes, ncclUint8, peer, handle,
                    lane.getStream());
  } catch (const Error &) {
    // The group is the thread's, which the embedder goes on to use.
    nccl.ncclGroupEnd.unchecked();
    throw;
  }
  nccl.ncclGroupEnd();
}

} // namespace autopar::nccl
