#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_COMMUNICATOR_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_COMMUNICATOR_H

#include "Nccl.h"
#include "Runtime/Device/Cuda/Context.h"
#include "Watchdog.h"

#include <future>

namespace autopar::nccl {

/// A non-blocking communicator, which another thread may abort at any time. The calls that take a
/// Wait need the GPU's context to be current, and throw Error once the job has failed.
class Communicator {
public:
  /// With `borrowed` it is the embedder's, which is neither aborted nor destroyed.
  Communicator(const cuda::Context &gpu, Watchdog &watchdog, ncclComm_t borrowed = nullptr);

  void join(const ncclUniqueId &id, int rank, int numRanks, const Wait &wait);
  /// All ranks call it together. Those with one `color` get a `child`, in the order of their
  /// `key`s; a rank that is in none passes null.
  void split(Communicator *child, int color, int key, const Wait &wait);
  /// Makes NCCL's calls, and returns once their kernels are on their stream.
  void call(const Wait &wait, FunctionRef<void(ncclComm_t)> calls);
  /// Waits for its work, and starts to free it.
  void close(const Wait &wait);
  /// Aborts the communicator unless it is closed, and waits until it is freed. That may need the
  /// peers on the same node, so after `deadline` it goes on in the background. No graph may hold
  /// its kernels.
  void release(std::chrono::steady_clock::time_point deadline);

  // Neither of these blocks, and any thread may call them.

  std::optional<std::string> findError();
  void abort();

private:
  /// The state of the thread that frees the communicator, which may outlive this object.
  struct Shared {
    cuda::Context gpu;
    /// This lock is held around each use of the handle.
    std::timed_mutex use;
    std::atomic<ncclComm_t> handle = nullptr;
  };

  void adopt(ncclComm_t made);
  /// Calls `function` on a new thread. Later calls do nothing.
  void end(decltype(&ncclCommAbort) function);

  Watchdog &watchdog;
  std::shared_ptr<Shared> shared;
  std::timed_mutex &use = shared->use;
  std::atomic<ncclComm_t> &handle = shared->handle;
  bool isBorrowed;
  std::once_flag ending;
  std::future<void> ended;
};

} // namespace autopar::nccl

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_COMMUNICATOR_H
