#ifndef AUTOPAR_TEST_DOUBLES_NCCL_COMMUNICATOR_H
#define AUTOPAR_TEST_DOUBLES_NCCL_COMMUNICATOR_H

#include "Transfer.h"

#include <cuda.h>

#include <cstdlib>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <set>

namespace autopar::doubles::nccl {

/// Work on the host that may have to wait for other ranks. It is called until it returns true.
using Job = std::function<bool()>;

struct Communicator : std::enable_shared_from_this<Communicator> {
  /// Throws a Refusal for a handle that was never made, or is destroyed.
  static std::shared_ptr<Communicator> find(ncclComm_t handle);
  /// Also throws unless the last call on it has succeeded.
  static std::shared_ptr<Communicator> findReady(ncclComm_t handle);
  ncclComm_t publish();
  void retire();

  /// What ncclCommGetAsyncError says.
  ncclResult_t getState();
  /// Takes the jobs a step further. Nothing else does, so they end as late as NCCL may end them.
  ncclResult_t poll();
  /// Polls until it is no longer in progress.
  ncclResult_t wait();

  Member &getSelf() const { return clique->getMember(rank); }

  std::unique_ptr<Clique> clique;
  int rank = 0, size = 1, device = 0;
  CUcontext context = nullptr;
  GpuId gpu = {};
  bool isBlocking = true, isFinalized = false;
  const bool ordersImplicitly = [] {
    const char *setting = std::getenv("NCCL_LAUNCH_ORDER_IMPLICIT");
    return setting != nullptr && std::string_view(setting) == "1";
  }();
  std::atomic<bool> isAborted = false;
  std::atomic<ncclResult_t> error = ncclSuccess;
  /// The collectives that have been launched outside a capture.
  std::set<Kind> warmKinds;

  /// Its kernels run one at a time, in the order of their launches, on whichever streams.
  std::atomic<uint64_t> launchedKernels = 0, finishedKernels = 0;
  /// Each queued run of a kernel, and each captured kernel, holds a copy of one of these.
  std::shared_ptr<int> queuedHold = std::make_shared<int>(), graphHold = std::make_shared<int>();

  std::mutex jobMutex;
  std::deque<Job> jobs;
};

/// Each of these is in effect a group of its own, unless the thread has one open.
ncclResult_t submit(const std::shared_ptr<Communicator> &communicator, Job job);
ncclResult_t submit(const std::shared_ptr<Communicator> &communicator, const Call &call,
                    CUstream stream);
/// Makes the open group, if there is one, fail with that error.
ncclResult_t noteInGroup(ncclResult_t result);

/// The job that connects to the calls' peers, and then puts one kernel for all of them on `stream`.
/// The calls with one `group` number count as launched together.
Job makeLaunch(Communicator &communicator, std::vector<Call> calls, CUstream stream,
               uint64_t group);

} // namespace autopar::doubles::nccl

#endif // AUTOPAR_TEST_DOUBLES_NCCL_COMMUNICATOR_H
