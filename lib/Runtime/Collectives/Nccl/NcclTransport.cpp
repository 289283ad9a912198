#include "NcclTransport.h"

#include "autopar/Runtime/Collectives/World.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Launcher.h"

#include <algorithm>
#include <iostream>

namespace autopar::nccl {

/// How long closing waits for peers that are not closing too.
static constexpr int closingSeconds = 5;
static constexpr int exchangeStream = -1;

NcclTransport::NcclTransport(cuda::Context gpu, WireTransport *wire, int rank,
                             std::vector<int> ranks, double timeoutSeconds)
    : gpu(std::move(gpu)), startUp{"start-up", std::move(ranks), /*needsAll=*/true},
      ordersImplicitly(getVariable("NCCL_LAUNCH_ORDER_IMPLICIT") == "1"),
      watchdog(*this, wire, rank, static_cast<int>(startUp.group.size()), timeoutSeconds) {}

int NcclTransport::getPosition() const {
  return static_cast<int>(std::ranges::find(startUp.group, getRank()) - startUp.group.begin());
}

NcclTransport::~NcclTransport() {
  watchdog.beginClosing(closingSeconds);
  try {
    cuda::Context::Scope scope(gpu);
    // The map has the same order on all ranks.
    for (auto &[group, communicator] : communicators)
      communicator.close({"closing", group.ranks});
  } catch (const std::exception &error) {
    watchdog.fail(error.what());
  }
  watchdog.stop();
  auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(closingSeconds);
  endWaits();
  for (auto &[group, communicator] : communicators)
    communicator.release(deadline);
}

void NcclTransport::join(const ncclUniqueId &id) {
  cuda::Context::Scope scope(gpu);
  getEveryone().join(id, getPosition(), getNumRanks(), startUp);
  made.insert({0, startUp.group});
  hostGather.emplace(getCommStream(0), getEveryone(), watchdog, startUp.group, getPosition());
}

void NcclTransport::join(ncclComm_t parent) {
  cuda::Context::Scope scope(gpu);
  Communicator(gpu, watchdog, parent).split(&getEveryone(), 0, getRank(), startUp);
  made.insert({0, startUp.group});
  hostGather.emplace(getCommStream(0), getEveryone(), watchdog, startUp.group, getPosition());
}

std::span<const int64_t> NcclTransport::gatherNumbers(int64_t own, std::string_view purpose) {
  return abortOnError([&] { return hostGather.value().gatherNumbers(own, purpose); });
}

std::vector<std::string> NcclTransport::gather(std::string_view bytes, std::string_view purpose) {
  std::span<const int64_t> sizes = gatherNumbers(std::ssize(bytes), purpose);
  World::requireSizes(sizes, purpose);
  return abortOnError([&] { return hostGather.value().gatherBytes(bytes, sizes); });
}

CommStream &NcclTransport::getCommStream(int number) {
  std::scoped_lock lock(mutex);
  return commStreams.try_emplace(number, gpu).first->second;
}

Communicator &NcclTransport::getCommunicator(const Group &group) {
  std::scoped_lock lock(mutex);
  return communicators.try_emplace(group, gpu, watchdog).first->second;
}

std::unique_ptr<Request> NcclTransport::prepare(ResolvedCollective collective) {
  auto isJoined = [&](int peer) { return std::ranges::binary_search(startUp.group, peer); };
  if (collective.rank != getRank() || !std::ranges::all_of(collective.group, isJoined))
    throw Error(collective.description + " was not resolved for rank " + std::to_string(getRank()) +
                " of " + std::to_string(getNumRanks()));
  LoweredCollective lowered = lowerCollective(collective);
  Wait wait = {collective.description, lowered.group};
  if (!collective.location.empty())
    wait.description += " at " + collective.location;
  Communicator *communicator = nullptr;
  if (Group group = {collective.communicator, lowered.group}; !group.ranks.empty()) {
    communicator = &getCommunicator(group);
    if (!made.contains(group))
      wanted.insert(std::move(group));
  }
  stagingBytes = std::max(stagingBytes, lowered.stagingBytes);
  if (!ordersImplicitly && collective.communicator > 0 && getPosition() == 0 &&
      !std::exchange(hasWarned, true))
    std::cerr << "autopar: warning: the communicators of nccl_comm_num take turns; to let them run "
                 "at once, start the job with NCCL_LAUNCH_ORDER_IMPLICIT=1\n";
  // There is one staging memory, so its users take turns on one stream. A send waits until the next
  // stage is between two tasks, and should not hold up this stage's collectives meanwhile.
  int number = collective.kind == StepKind::Exchange ? exchangeStream : collective.communicator;
  CommStream &commStream =
      getCommStream(lowered.stagingBytes > 0 || !ordersImplicitly ? 0 : number);
  return std::make_unique<NcclRequest>(std::move(lowered), std::move(wait), connection, commStream,
                                       communicator, watchdog);
}

void NcclTransport::connect(void *stream, std::span<std::byte> staging) {
  if (std::ssize(staging) < stagingBytes)
    throw Error("malformed executable: its collectives need " + std::to_string(stagingBytes) +
                " bytes of staging memory, but it has " + std::to_string(staging.size()));
  cuda::Context::Scope scope(gpu);
  std::string list;
  for (const Group &group : std::exchange(wanted, {}))
    append(list, group);
  for (const std::vector<Group> &round : planSplits(gather(list, startUp.description))) {
    Communicator *child = nullptr;
    int color = 0, key = 0;
    for (const Group &group : round) {
      auto own = std::ranges::find(group.ranks, getRank());
      if (own == group.ranks.end())
        continue;
      child = &getCommunicator(group);
      color = static_cast<int>(&group - round.data());
      key = static_cast<int>(own - group.ranks.begin());
      made.insert(group);
    }
    getEveryone().split(child, color, key, startUp);
  }
  connection = {static_cast<CUstream>(stream), staging};
}

void NcclTransport::rejoin() {
  cuda::Context::Scope scope(gpu);
  std::scoped_lock lock(mutex);
  for (auto &[number, commStream] : commStreams)
    commStream.rejoin(connection.compute);
}

void NcclTransport::check() const {
  // A replayed graph shows the watchdog the same marks step after step.
  if (!findWait())
    watchdog.noteProgress();
  watchdog.check();
}

std::optional<uint32_t> NcclTransport::findWait() const {
  std::scoped_lock lock(mutex);
  std::optional<uint32_t> first;
  for (const auto &[number, commStream] : commStreams)
    if (uint32_t mark = commStream.getMark(); mark != 0)
      first = std::min(mark, first.value_or(mark));
  return first;
}

std::optional<std::string> NcclTransport::findError() {
  std::scoped_lock lock(mutex);
  for (auto &[group, communicator] : communicators)
    if (std::optional<std::string> error = communicator.findError())
      return error;
  return std::nullopt;
}

void NcclTransport::endWaits() {
  std::scoped_lock lock(mutex);
  for (auto &[group, communicator] : communicators)
    communicator.abort();
}

} // namespace autopar::nccl
