#ifndef AUTOPAR_TOOLS_RUN_PREFETCHER_H
#define AUTOPAR_TOOLS_RUN_PREFETCHER_H

#include "Dataset.h"
#include "autopar/Runtime/Trainer.h"

#include <array>
#include <future>

namespace autopar::run {

/// Reads the next batch and copies it to the ranks, on another thread, while a step runs. A batch
/// depends only on its position, so reading ahead changes nothing that a checkpoint records.
class Prefetcher {
public:
  /// Nothing else may take batches from `data`, which must outlive this object.
  Prefetcher(Trainer &trainer, Dataset &data, std::optional<uint64_t> seed);

  /// Why there is no memory to prefetch into, or "". Batches are then read when they are taken.
  const std::string &getFailure() const { return failure; }

  /// The batch at `position`, valid until the next call. Unless it is the last, this starts on the
  /// one after it.
  Batch take(int64_t position, bool isLast);

private:
  /// Returns false if the batch cannot be read, or is refused.
  bool fill(BatchBuffer &buffer, int64_t position);

  Dataset &data;
  std::optional<uint64_t> seed;
  std::string failure;
  /// The first is for the batch at `nextPosition`, and the second has the one that was taken last.
  std::array<std::unique_ptr<BatchBuffer>, 2> buffers;
  int64_t nextPosition = 0;
  /// It comes last, since its destructor waits for the thread.
  std::future<bool> filling;
};

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_PREFETCHER_H
