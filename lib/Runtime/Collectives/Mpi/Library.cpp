#include "Library.h"

#include "autopar/Support/Error.h"

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <mpi.h>
#include <thread>
#include <unistd.h>

namespace autopar::mpi {
namespace {

std::mutex mutex;
std::atomic<bool> hasFailed = false;
/// The time-out of the newest trainer.
std::atomic<double> exitTimeout = 0;
/// The process that has initialised MPI.
std::atomic<pid_t> owner = 0;

/// Ends the process unless it is destroyed in time. MPI_Init and MPI_Finalize wait for all ranks,
/// and nothing else interrupts them.
class Watchdog {
public:
  Watchdog(const char *call, double seconds) : thread([=, this] { watch(call, seconds); }) {}

  ~Watchdog() {
    {
      std::scoped_lock guard(own);
      isDone = true;
    }
    changed.notify_one();
    thread.join();
  }

private:
  void watch(const char *call, double seconds) {
    constexpr std::chrono::duration<double> tick(0.1);
    std::unique_lock guard(own);
    for (int64_t ticks = 0; static_cast<double>(ticks) * tick.count() < seconds; ++ticks)
      if (changed.wait_for(guard, tick, [&] { return isDone; }))
        return;
    std::fprintf(stderr, "autopar: time-out: waited %g s for the other ranks in %s\n", seconds,
                 call);
    std::_Exit(EXIT_FAILURE);
  }

  std::mutex own;
  std::condition_variable changed;
  bool isDone = false;
  std::thread thread;
};

bool isFinalised() {
  int flag = 0;
  MPI_Finalized(&flag);
  return flag != 0;
}

void finish(int status, void *) {
  // The peers of a process that fails may be in a step, and a forked child is no rank.
  if (status != 0 || hasFailed || getpid() != owner)
    return;
  std::fflush(nullptr);
  Watchdog watchdog("MPI_Finalize", exitTimeout);
  std::scoped_lock guard(mutex);
  if (!isFinalised())
    MPI_Finalize();
}

} // namespace

void start(double timeoutSeconds) {
  if (owner != 0 && owner != getpid())
    throw Error("this process was forked from a rank of an MPI job, and is no rank itself; for a "
                "job of its own, pass transport=\"threads\"");
  std::unique_lock guard = lock();
  exitTimeout = timeoutSeconds;
  int isInitialised = 0;
  int level = MPI_THREAD_SINGLE;
  MPI_Initialized(&isInitialised);
  if (isInitialised == 0) {
    Watchdog watchdog("MPI_Init", timeoutSeconds);
    check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level), "MPI_Init_thread");
    owner = getpid();
    on_exit(finish, nullptr);
  }
  MPI_Query_thread(&level);
  if (level < MPI_THREAD_SERIALIZED)
    throw Error("autopar calls MPI from its own threads; start MPI with MPI_Init_thread and "
                "MPI_THREAD_SERIALIZED or MPI_THREAD_MULTIPLE");
}

void markFailed() { hasFailed = true; }

std::unique_lock<std::mutex> lock() {
  std::unique_lock guard(mutex);
  if (isFinalised())
    throw Error("MPI has been finalised");
  return guard;
}

void check(int status, const char *call) {
  if (status == MPI_SUCCESS)
    return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw Error(std::string(call) + " failed: " + text.data());
}

} // namespace autopar::mpi
