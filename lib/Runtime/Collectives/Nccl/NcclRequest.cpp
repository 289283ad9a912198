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
  case proto::U64:
    return ncclUint64;
  case proto::U32:
    return ncclUint32;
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

static void callInGroup(FunctionRef<void()> calls) {
  getNccl().ncclGroupStart();
  try {
    calls();
  } catch (const Error &) {
    // NCCL's group belongs to the thread, which the embedder goes on to use.
    getNccl().ncclGroupEnd.unchecked();
    throw;
  }
  getNccl().ncclGroupEnd();
}

NcclRequest::NcclRequest(LoweredCollective given, Wait wait, const Connection &connection,
                         CommStream &commStream, Communicator *communicator, Watchdog &watchdog)
    : lowered(std::move(given)), waited(std::move(wait)), connection(connection),
      commStream(commStream), communicator(communicator), watchdog(watchdog),
      number(watchdog.add(waited)),
      position(std::ranges::find(lowered.group, watchdog.getRank()) - lowered.group.begin()),
      ready(commStream.createEvent()), done(commStream.createEvent()) {}

/// After a failure between a start and its wait, the communication stream may still use the
/// buffers.
NcclRequest::~NcclRequest() {
  if (leader != nullptr)
    commStream.drain();
}

static NcclRequest &getRequest(const Transport::Start &start) {
  return *static_cast<NcclRequest *>(start.request);
}

/// All members of a collective agree on this, since they lower it alike.
bool NcclRequest::canJoin(const NcclRequest &other) const {
  return communicator == other.communicator && lowered.operation && other.lowered.operation &&
         lowered.stagingBytes == 0 && other.lowered.stagingBytes == 0;
}

void NcclRequest::start(const std::byte *source, std::byte *target) {
  startGroup(std::array{Transport::Start{this, source, target}});
}

void NcclRequest::startTogether(std::span<const Transport::Start> starts) {
  std::vector<std::vector<Transport::Start>> groups;
  for (const Transport::Start &start : starts) {
    auto group = std::ranges::find_if(groups, [&](const auto &own) {
      return getRequest(own.front()).canJoin(getRequest(start));
    });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(start);
  }
  for (const std::vector<Transport::Start> &group : groups)
    getRequest(group.front()).startGroup(group);
}

void NcclRequest::startGroup(std::span<const Transport::Start> group) {
  watchdog.check();
  if (connection.compute == nullptr)
    throw Error(waited.description + " is started before the transport is connected");
  for (const Transport::Start &start : group)
    if (NcclRequest &member = getRequest(start); std::exchange(member.leader, this) != nullptr)
      throw Error(member.waited.description + " is started again before its wait");
  cuda::Context::Scope scope(commStream);
  isAhead = true;
  getDriver().cuEventRecord(ready.get(), connection.compute);
  getDriver().cuStreamWaitEvent(commStream.getStream(), ready.get(), CU_EVENT_WAIT_DEFAULT);

  // Only a request that is alone has copies.
  const auto &[first, source, target] = group.front();
  std::byte *staging = connection.staging.data();
  if (lowered.clearsStaging)
    commStream.fill(staging, std::byte{0}, lowered.stagingBytes);
  if (source != target)
    commStream.copyBoxes(lowered.keeps, target, source);
  commStream.copyBoxes(lowered.packs, staging, source);
  bool communicates = lowered.operation || !lowered.sends.empty() || !lowered.receives.empty();
  if (communicates) {
    commStream.mark(ready, number);
    communicator->call(waited, [&](ncclComm_t handle) {
      auto callAll = [&] {
        for (const Transport::Start &start : group)
          (getRequest(start).*
           (lowered.operation ? &NcclRequest::callOperation : &NcclRequest::callMessages))(
              handle, start.source, start.target);
      };
      if (group.size() == 1 && lowered.operation && lowered.operation->repeats == 1)
        callAll();
      else
        callInGroup(callAll);
    });
  }
  commStream.copyBoxes(lowered.unpacks, target, staging);
  getDriver().cuEventRecord(done.get(), commStream.getStream());
  if (communicates)
    commStream.mark(done, 0);
}

void NcclRequest::wait() {
  watchdog.check();
  if (leader == nullptr)
    throw Error(waited.description + " is waited for, but was not started");
  cuda::Context::Scope scope(commStream);
  if (std::exchange(leader->isAhead, false))
    getDriver().cuStreamWaitEvent(connection.compute, leader->done.get(), CU_EVENT_WAIT_DEFAULT);
  leader = nullptr;
}

void NcclRequest::callOperation(ncclComm_t handle, const std::byte *source,
                                std::byte *target) const {
  const auto &[kind, dtype, reduction, count, repeats] = lowered.operation.value();
  if (lowered.stagingBytes > 0) {
    // In place, a member's own piece lies where it does in the full buffer.
    std::byte *full = connection.staging.data();
    std::byte *own = full + position * count * getByteWidth(dtype);
    source = kind == StepKind::AllGather ? own : full;
    target = kind == StepKind::ReduceScatter ? own : full;
  }
  const Nccl &nccl = getNccl();
  int64_t piece = count * getByteWidth(dtype), stretch = piece * std::ssize(lowered.group);
  for (int64_t repeat = 0; repeat < repeats; ++repeat) {
    if (kind == StepKind::AllGather)
      nccl.ncclAllGather(source + repeat * piece, target + repeat * stretch, count, getType(dtype),
                         handle, commStream.getStream());
    else
      (kind == StepKind::AllReduce ? nccl.ncclAllReduce : nccl.ncclReduceScatter)(
          source + repeat * stretch, target + repeat * piece, count, getType(dtype),
          getReduction(reduction), handle, commStream.getStream());
  }
}

void NcclRequest::callMessages(ncclComm_t handle, const std::byte *source,
                               std::byte *target) const {
  const Nccl &nccl = getNccl();
  std::byte *staging = connection.staging.data();
  for (const auto &[peer, isStaged, offset, bytes] : lowered.sends)
    nccl.ncclSend((isStaged ? staging : source) + offset, bytes, ncclUint8, peer, handle,
                  commStream.getStream());
  for (const auto &[peer, isStaged, offset, bytes] : lowered.receives)
    nccl.ncclRecv((isStaged ? staging : target) + offset, bytes, ncclUint8, peer, handle,
                  commStream.getStream());
}

} // namespace autopar::nccl
