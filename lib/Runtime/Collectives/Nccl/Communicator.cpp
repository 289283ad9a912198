#include "Communicator.h"

#include "autopar/Support/Error.h"

#include <utility>

namespace autopar::nccl {

/// Only a non-blocking communicator can be aborted while it is in a call.
static ncclConfig_t makeConfig() {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  return config;
}

Communicator::Communicator(const cuda::Context &gpu, Watchdog &watchdog, ncclComm_t borrowed)
    : watchdog(watchdog), shared(std::make_shared<Shared>(gpu)), isBorrowed(borrowed != nullptr) {
  handle = borrowed;
}

void Communicator::adopt(ncclComm_t made) {
  std::scoped_lock lock(use);
  handle = made;
}

void Communicator::join(const ncclUniqueId &id, int rank, int numRanks, const Wait &wait) {
  ncclConfig_t config = makeConfig();
  ncclComm_t made = nullptr;
  ncclResult_t status =
      getNccl().ncclCommInitRankConfig.unchecked(&made, numRanks, id, rank, &config);
  adopt(made);
  getNccl().ncclCommInitRankConfig.check(status);
  call(wait, [](ncclComm_t) {});
}

void Communicator::split(Communicator *child, int color, int key, const Wait &wait) {
  // NCCL writes the result from a thread of its own, so after a failure it is never freed.
  auto *made = new ncclComm_t();
  call(wait, [&](ncclComm_t parent) {
    ncclConfig_t config = makeConfig();
    getNccl().ncclCommSplit(parent, child != nullptr ? color : NCCL_SPLIT_NOCOLOR, key, made,
                            &config);
  });
  std::unique_ptr<ncclComm_t> owner(made);
  if (child == nullptr)
    return;
  child->adopt(*made);
  child->call(wait, [](ncclComm_t) {});
}

void Communicator::call(const Wait &wait, FunctionRef<void(ncclComm_t)> calls) {
  // Only a communicator that is ready may be given calls, and they leave it in progress.
  bool hasCalled = false;
  watchdog.await(wait, [&] {
    std::scoped_lock lock(use);
    auto isReady = [&] {
      ncclComm_t own = handle;
      if (own == nullptr)
        throw Error("NCCL has no communicator");
      ncclResult_t state = ncclSuccess;
      getNccl().ncclCommGetAsyncError(own, &state);
      if (state != ncclSuccess && state != ncclInProgress)
        throw Error("NCCL failed: " + describe(state));
      return state == ncclSuccess;
    };
    if (!isReady())
      return false;
    if (std::exchange(hasCalled, true))
      return true;
    calls(handle);
    return isReady();
  });
}

void Communicator::close(const Wait &wait) {
  if (isBorrowed || handle == nullptr)
    return;
  call(wait, [](ncclComm_t own) { getNccl().ncclCommFinalize(own); });
  end(getNccl().ncclCommDestroy.unchecked);
}

void Communicator::release(std::chrono::steady_clock::time_point deadline) {
  abort();
  if (ended.valid())
    ended.wait_until(deadline);
}

std::optional<std::string> Communicator::findError() {
  std::unique_lock lock(use, std::try_to_lock);
  if (!lock || handle == nullptr || isBorrowed)
    return std::nullopt;
  ncclResult_t state = ncclSuccess;
  if (ncclResult_t status = getNccl().ncclCommGetAsyncError.unchecked(handle, &state))
    state = status;
  if (state == ncclSuccess || state == ncclInProgress)
    return std::nullopt;
  return "NCCL failed: " + describe(state);
}

void Communicator::abort() {
  if (!isBorrowed && handle != nullptr)
    end(getNccl().ncclCommAbort.unchecked);
}

/// NCCL's abort ends the kernels at once, but returns only when they have left their streams and
/// graphs, and like its destruction it may wait for peers. So each gets a thread of its own.
void Communicator::end(decltype(&ncclCommAbort) function) {
  std::call_once(ending, [&] {
    std::promise<void> promise;
    ended = promise.get_future();
    auto run = [function](std::shared_ptr<Shared> own, std::promise<void> done) {
      // A call that takes longer is stuck in the driver, and only the abort can free it.
      std::unique_lock lock(own->use, std::chrono::system_clock::now() + std::chrono::seconds(2));
      ncclComm_t dying = own->handle.exchange(nullptr);
      lock = {};
      // Without a current context NCCL would make one on GPU 0.
      own->gpu.own(dying, function).reset();
      own.reset();
      done.set_value();
    };
    std::thread(run, shared, std::move(promise)).detach();
  });
}

} // namespace autopar::nccl
