#ifndef AUTOPAR_TOOLS_RUN_PREFETCHER_H
#define AUTOPAR_TOOLS_RUN_PREFETCHER_H

#include "Dataset.h"
#include "autopar/Runtime/Trainer.h"

#include <array>
#include <condition_variable>
#include <future>
#include <thread>

namespace autopar::run {

/// Reads the next batch and copies it to the ranks, on another thread, while a step runs. A batch
/// depends only on its position, so reading ahead changes nothing that a checkpoint records.
class Prefetcher {
public:
  /// Nothing else may take batches from `data`, which must outlive this object.
  Prefetcher(Trainer &trainer, Dataset &data, std::optional<uint64_t> seed);

  /// Why there is no memory or thread to prefetch with, or "". Batches are then read when they are
  /// taken.
  const std::string &getFailure() const { return failure; }

  /// The batch at `position`, valid until the next call. Unless it is the last, this starts on the
  /// one after it.
  Batch take(int64_t position, bool isLast);

private:
  void serve(const std::stop_token &stop);
  /// Returns false if the batch cannot be read, or is refused.
  bool fill(BatchBuffer &buffer, int64_t position);

  Dataset &data;
  std::optional<uint64_t> seed;
  std::string failure;
  /// The first is for the batch at `nextPosition`, and the second has the one that was taken last.
  std::array<std::unique_ptr<BatchBuffer>, 2> buffers;
  int64_t nextPosition = 0;
  std::future<bool> filling;
  std::mutex mutex;
  std::condition_variable_any hasTask;
  std::packaged_task<bool()> task;
  /// It comes last, since its destructor waits for the task that it runs.
  std::jthread thread;
};

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_PREFETCHER_H
