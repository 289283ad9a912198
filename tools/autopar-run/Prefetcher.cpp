#include "Prefetcher.h"

#include "autopar/Support/Error.h"

#include <utility>

namespace autopar::run {

Prefetcher::Prefetcher(Trainer &trainer, Dataset &data, std::optional<uint64_t> seed)
    : data(data), seed(seed) {
  try {
    buffers = {trainer.createBatchBuffer(), trainer.createBatchBuffer()};
    thread = std::jthread([this](const std::stop_token &stop) { serve(stop); });
  } catch (const std::runtime_error &error) {
    failure = error.what();
  }
}

void Prefetcher::serve(const std::stop_token &stop) {
  std::unique_lock lock(mutex);
  while (hasTask.wait(lock, stop, [this] { return task.valid(); }))
    std::exchange(task, {})();
}

bool Prefetcher::fill(BatchBuffer &buffer, int64_t position) {
  try {
    buffer.fill(data.getBatch(position, seed));
    return true;
  } catch (const Error &) {
    return false;
  }
}

Batch Prefetcher::take(int64_t position, bool isLast) {
  bool isReady = filling.valid() && filling.get() && nextPosition == position;
  // The step itself reports a bad batch, in all processes.
  if (!failure.empty() || !(isReady || fill(*buffers[0], position)))
    return data.getBatch(position, seed);
  std::swap(buffers[0], buffers[1]);
  nextPosition = position + data.getBatchSize();
  if (!isLast) {
    std::scoped_lock lock(mutex);
    task = std::packaged_task<bool()>([this] { return fill(*buffers[0], nextPosition); });
    filling = task.get_future();
    hasTask.notify_one();
  }
  return Batch::ofBuffer(*buffers[1]);
}

} // namespace autopar::run
