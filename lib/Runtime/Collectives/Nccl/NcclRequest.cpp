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

NcclRequest::NcclRequest(LoweredCollective given, Wait wait, const Connection &connection,
                         const CommStream &commStream, Communicator *communicator,
                         Watchdog &watchdog)
    : lowered(std::move(given)), waited(std::move(wait)), connection(connection),
      commStream(commStream), communicator(communicator), watchdog(watchdog),
      number(watchdog.add(waited)),
      position(std::ranges::find(lowered.group, watchdog.getRank()) - lowered.group.begin()),
      ready(commStream.createEvent()), done(commStream.createEvent()) {}

/// After a failure between a start and its wait, the communication stream may still use the
/// buffers.
NcclRequest::~NcclRequest() {
  if (isStarted)
    commStream.drain();
}

void NcclRequest::start(const std::byte *source, std::byte *target) {
  watchdog.check();
  if (connection.compute == nullptr)
    throw Error(waited.description + " is started before the transport is connected");
  if (isStarted)
    throw Error(waited.description + " is started again before its wait");
  cuda::Context::Scope scope(commStream);
  isStarted = true;
  getDriver().cuEventRecord(ready.get(), connection.compute);
  getDriver().cuStreamWaitEvent(commStream.getStream(), ready.get(), CU_EVENT_WAIT_DEFAULT);

  std::byte *staging = connection.staging.data();
  if (lowered.clearsStaging)
    commStream.fill(staging, std::byte{0}, lowered.stagingBytes);
  if (source != target)
    commStream.copyBoxes(lowered.keeps, target, source);
  commStream.copyBoxes(lowered.packs, staging, source);
  if (lowered.operation || !lowered.sends.empty() || !lowered.receives.empty()) {
    commStream.mark(number);
    communicator->call(waited, [&](ncclComm_t handle) {
      if (lowered.operation)
        callOperation(handle, source, target);
      else
        callMessages(handle, source, target);
    });
    commStream.mark(0);
  }
  commStream.copyBoxes(lowered.unpacks, target, staging);
  getDriver().cuEventRecord(done.get(), commStream.getStream());
}

void NcclRequest::wait() {
  watchdog.check();
  if (!isStarted)
    throw Error(waited.description + " is waited for, but was not started");
  cuda::Context::Scope scope(commStream);
  getDriver().cuStreamWaitEvent(connection.compute, done.get(), CU_EVENT_WAIT_DEFAULT);
  isStarted = false;
}

void NcclRequest::callOperation(ncclComm_t handle, const std::byte *source,
                                std::byte *target) const {
  const auto &[kind, dtype, reduction, count] = lowered.operation.value();
  if (lowered.stagingBytes > 0) {
    // In place, a member's own piece lies where it does in the full buffer.
    std::byte *full = connection.staging.data();
    std::byte *own = full + position * count * getByteWidth(dtype);
    source = kind == StepKind::AllGather ? own : full;
    target = kind == StepKind::ReduceScatter ? own : full;
  }
  const Nccl &nccl = getNccl();
  if (kind == StepKind::AllGather)
    nccl.ncclAllGather(source, target, count, getType(dtype), handle, commStream.getStream());
  else
    (kind == StepKind::AllReduce ? nccl.ncclAllReduce : nccl.ncclReduceScatter)(
        source, target, count, getType(dtype), getReduction(reduction), handle,
        commStream.getStream());
}

void NcclRequest::callMessages(ncclComm_t handle, const std::byte *source,
                               std::byte *target) const {
  const Nccl &nccl = getNccl();
  std::byte *staging = connection.staging.data();
  nccl.ncclGroupStart();
  try {
    for (const auto &[peer, isStaged, offset, bytes] : lowered.sends)
      nccl.ncclSend((isStaged ? staging : source) + offset, bytes, ncclUint8, peer, handle,
                    commStream.getStream());
    for (const auto &[peer, isStaged, offset, bytes] : lowered.receives)
      nccl.ncclRecv((isStaged ? staging : target) + offset, bytes, ncclUint8, peer, handle,
                    commStream.getStream());
  } catch (const Error &) {
    // NCCL's group belongs to the thread, which the embedder goes on to use.
    nccl.ncclGroupEnd.unchecked();
    throw;
  }
  nccl.ncclGroupEnd();
}

} // namespace autopar::nccl
