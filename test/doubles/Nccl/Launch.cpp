#include "Communicator.h"
#include "Double.h"
#include "Refusal.h"

#include <algorithm>
#include <map>

namespace autopar::doubles::nccl {
namespace {

/// Numbers the launches of each GPU. The kernels of one group share a number.
uint64_t countLaunch(const GpuId &gpu, uint64_t group) {
  struct Last {
    uint64_t group, launch;
  };
  static std::mutex mutex;
  static auto &gpus = *new std::map<GpuId, Last>;
  std::lock_guard lock(mutex);
  Last &last = gpus[gpu];
  last = {group, last.launch + (last.group != group)};
  return last.launch;
}

/// The launches that have not finished, on every GPU. Kernels of two communicators may deadlock
/// unless they start in one order everywhere. NCCL's guide leaves it to the streams to keep them
/// apart; with NCCL_LAUNCH_ORDER_IMPLICIT, each waits until those launched before it have started.
class Launches {
public:
  static Launches &get() {
    static auto &launches = *new Launches;
    return launches;
  }

  void add(const Communicator &communicator, uint64_t launch) {
    std::lock_guard lock(mutex);
    gpus[communicator.gpu].emplace(Key{launch, &communicator}, /*hasStarted=*/false);
  }

  /// False if it must wait. Throws a Refusal if nothing orders it after an earlier launch.
  bool start(const Communicator &communicator, uint64_t launch, const Call &call) {
    std::lock_guard lock(mutex);
    std::map<Key, bool> &pending = gpus[communicator.gpu];
    for (const auto &[key, hasStarted] : pending) {
      if (key.first >= launch || key.second == &communicator || key.second->isAborted)
        continue;
      if (!communicator.ordersImplicitly)
        throw Refusal{ncclInvalidUsage,
                      call.describe() +
                          " may run beside an earlier kernel of another communicator; "
                          "order their streams, or set NCCL_LAUNCH_ORDER_IMPLICIT=1"};
      if (!hasStarted)
        return false;
    }
    pending[{launch, &communicator}] = true;
    return true;
  }

  void remove(const Communicator &communicator, uint64_t launch) {
    std::lock_guard lock(mutex);
    gpus[communicator.gpu].erase({launch, &communicator});
  }

private:
  using Key = std::pair<uint64_t, const Communicator *>;

  std::mutex mutex;
  std::map<GpuId, std::map<Key, bool>> gpus;
};

/// The calls of one group on one communicator, which progress together.
class Kernel {
public:
  Kernel(Communicator &communicator, std::vector<Call> calls, uint64_t group)
      : communicator(communicator.shared_from_this()), calls(std::move(calls)), group(group),
        hold(this->calls.front().isCaptured ? communicator.graphHold : nullptr) {}

  ~Kernel() {
    for (const Run &dropped : runs)
      Launches::get().remove(*communicator, dropped.launch);
  }

  void noteLaunch() {
    std::lock_guard lock(mutex);
    runs.push_back({communicator->launchedKernels++, countLaunch(communicator->gpu, group),
                    communicator->queuedHold});
    Launches::get().add(*communicator, runs.back().launch);
  }

  bool run() {
    std::lock_guard lock(mutex);
    if (!communicator->isAborted) {
      // After an error it hangs, like a kernel whose peer is gone.
      if (communicator->finishedKernels != runs.front().turn || communicator->error != ncclSuccess)
        return false;
      ncclResult_t result = attempt("NCCL", [&] { return advance(); });
      if (result != ncclSuccess && result != ncclInProgress)
        communicator->error = result;
      if (result != ncclSuccess)
        return false;
    }
    states.clear();
    ++communicator->finishedKernels;
    Launches::get().remove(*communicator, runs.front().launch);
    runs.pop_front();
    return true;
  }

private:
  struct Run {
    uint64_t turn, launch;
    std::shared_ptr<int> hold;
  };
  struct State {
    std::optional<Transfer> transfer;
    bool isComplete = false;
  };

  Transfer start(Call call) const {
    int rank = communicator->rank, size = communicator->size;
    if (size_t bytes = call.getSource(rank, size).size())
      call.source = translate(call.source, bytes);
    if (size_t bytes = call.getTarget(size).size())
      call.target = translate(call.target, bytes);
    call.launch = runs.front().launch;
    return {*communicator->clique, rank, size, call};
  }

  ncclResult_t advance() {
    if (states.empty() && !Launches::get().start(*communicator, runs.front().launch, calls.front()))
      return ncclInProgress;
    states.resize(calls.size());
    for (size_t i = 0; i < calls.size(); ++i) {
      bool mustWait = states[i].isComplete;
      for (size_t earlier = 0; earlier < i; ++earlier)
        mustWait |= !states[earlier].isComplete && Transfer::precedes(calls[earlier], calls[i]);
      if (mustWait)
        continue;
      if (!states[i].transfer)
        states[i].transfer.emplace(start(calls[i]));
      states[i].isComplete = states[i].transfer->advance();
    }
    return std::ranges::all_of(states, &State::isComplete) ? ncclSuccess : ncclInProgress;
  }

  std::shared_ptr<Communicator> communicator;
  std::vector<Call> calls;
  uint64_t group;
  std::shared_ptr<int> hold;
  std::mutex mutex;
  std::deque<Run> runs;
  std::vector<State> states;
};

/// Opens this rank's ends of the call's channels. Adds the other ends to `awaited`.
void connect(Communicator &communicator, const Call &call,
             std::vector<const std::atomic<bool> *> &awaited) {
  bool isWarm = !call.isCollective() || !communicator.warmKinds.insert(call.kind).second;
  for (int peer = 0; peer < communicator.size; ++peer) {
    if (!call.isCollective() && peer != call.other)
      continue;
    Channel &out = communicator.clique->getChannel(call.isCollective(), communicator.rank, peer);
    Channel &in = communicator.clique->getChannel(call.isCollective(), peer, communicator.rank);
    if (call.kind != Kind::Receive) {
      isWarm &= out.hasWriter.exchange(true);
      awaited.push_back(&out.hasReader);
    }
    if (call.kind != Kind::Send) {
      isWarm &= in.hasReader.exchange(true);
      awaited.push_back(&in.hasWriter);
    }
  }
  if (call.isCaptured && !isWarm)
    throw Refusal{ncclInvalidUsage, call.describe() + " was not warmed up outside a capture"};
}

} // namespace

Job makeLaunch(Communicator &communicator, std::vector<Call> calls, CUstream stream,
               uint64_t group) {
  std::vector<const std::atomic<bool> *> awaited;
  for (const Call &call : calls)
    connect(communicator, call, awaited);
  return [=, &communicator] {
    if (!std::ranges::all_of(awaited, [](const std::atomic<bool> *end) { return end->load(); }))
      return false;
    require(isCapturing(stream) == calls.front().isCaptured,
            "a capture began or ended while a call on its stream was in progress",
            ncclInvalidUsage);
    auto kernel = std::make_shared<Kernel>(communicator, calls, group);
    Work work = {calls.front().describe(), [=] { return kernel->run(); }, /*hasPeers=*/true,
                 [=] { kernel->noteLaunch(); }};
    CUcontext popped;
    require(cuCtxPushCurrent(communicator.context) == CUDA_SUCCESS, "the context is gone",
            ncclUnhandledCudaError);
    CUresult result = enqueue(stream, std::move(work));
    cuCtxPopCurrent(&popped);
    require(result == CUDA_SUCCESS, "the driver refused the kernel", ncclUnhandledCudaError);
    return true;
  };
}

} // namespace autopar::doubles::nccl
