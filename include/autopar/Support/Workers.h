#ifndef AUTOPAR_SUPPORT_WORKERS_H
#define AUTOPAR_SUPPORT_WORKERS_H

#include "autopar/Support/FunctionRef.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace autopar {

/// Persistent threads that run one job at a time, for one caller at a time.
class Workers {
public:
  /// Waiting threads poll for `spin` before they sleep. Throws Error if a thread cannot start.
  Workers(int count, std::chrono::microseconds spin);
  ~Workers();
  Workers(const Workers &) = delete;
  Workers &operator=(const Workers &) = delete;

  /// The threads that `share` uses: the workers and the caller.
  int getNumSharers() const { return static_cast<int>(threads.size()) + 1; }

  /// Runs `job(worker)` on every worker. Rethrows the first exception once all have returned.
  void runOnEach(FunctionRef<void(int)> job);
  /// Runs `task(index, thread)` for every index below `count`, on the workers and the caller.
  /// Which thread gets an index depends on timing.
  void share(int64_t count, FunctionRef<void(int64_t, int)> task);

private:
  void run(FunctionRef<void(int)> job, bool includeCaller);
  void attempt(int thread);
  void serve(int worker);
  void await(std::condition_variable &signal, FunctionRef<bool()> isDone);
  void stop();

  std::chrono::microseconds spin;
  std::mutex mutex;
  std::condition_variable started, finished;
  /// Counts jobs. A null `current` tells the workers to end.
  std::atomic<uint64_t> generation = 0;
  const FunctionRef<void(int)> *current = nullptr;
  std::atomic<size_t> running = 0;
  std::exception_ptr failure;
  std::vector<std::thread> threads;
};

} // namespace autopar

#endif // AUTOPAR_SUPPORT_WORKERS_H
