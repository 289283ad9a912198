#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_WATCHDOG_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_WATCHDOG_H

#include "Runtime/Collectives/WireTransport.h"
#include "autopar/Support/FunctionRef.h"

#include <deque>

namespace autopar::nccl {

/// What a rank may wait for.
struct Wait {
  std::string description;
  std::vector<int> group;
  /// Whether it cannot end once a rank of the group has left the job.
  bool needsAll = false;
};

/// Gives NCCL the time-out that it lacks, and spreads failures. It has a thread of its own, because
/// the rank's may be stuck in the driver, behind the very kernel that only an abort can end.
class Watchdog {
public:
  class Subject {
  public:
    virtual ~Subject() = default;
    /// The smallest number of a wait that the GPU is in.
    virtual std::optional<uint32_t> findWait() const = 0;
    /// An error that NCCL has found in the background.
    virtual std::optional<std::string> findError() = 0;
    /// Ends all waits on the GPU, without blocking.
    virtual void endWaits() = 0;
  };

  /// `wire` reaches the peers' watchdogs, and may be null. It must outlive this one.
  Watchdog(Subject &subject, WireTransport *wire, int rank, int numRanks, double timeoutSeconds);
  ~Watchdog() { stop(); }
  void stop();
  int getRank() const { return rank; }

  /// Numbers a wait that the GPU may be in, from 1.
  uint32_t add(Wait wait);
  /// Polls `isDone` on the calling thread. Throws Error if the job fails first.
  void await(const Wait &wait, FunctionRef<bool()> isDone);
  /// Records progress, so that a wait with the number last seen counts as a new run of it.
  void noteProgress() { ++progress; }

  /// Stops the job, unless it has stopped. Any thread may call it.
  void fail(const std::string &reason);
  /// Throws Error with the first reason.
  void check() const;
  /// Tells the peers that this rank has left. From now on its failures are not sent to them, and it
  /// waits for at most `seconds`.
  void beginClosing(double seconds);

private:
  void run();
  /// Returns the reason why the job must stop, if there is one.
  std::optional<std::string> examine(const Wait &wait, bool isDue, bool listens);
  std::optional<std::string> listen(const Wait &wait);
  /// Tells the peers of a time-out, and adds to its message those that do not answer.
  std::string reportTimeout(std::string reason, const Wait &wait);

  Subject &subject;
  WireTransport *wire;
  int rank;
  std::atomic<double> timeoutSeconds;
  /// How often a waiting rank polls the wire for exit messages.
  std::chrono::duration<double> listeningInterval;
  std::atomic<uint64_t> progress = 0;
  std::atomic<bool> hasFailed = false, isClosing = false;

  std::mutex mutex;
  /// The first reason to stop. It is constant once `hasFailed` is set.
  std::string failure;
  std::deque<Wait> waits;
  const Wait *hostWait = nullptr;
  std::condition_variable stopped;
  bool isStopped = false;
  std::thread thread;
};

} // namespace autopar::nccl

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_WATCHDOG_H
