#include "Prefetcher.h"

#include "autopar/Support/Error.h"

namespace autopar::run {

Prefetcher::Prefetcher(Trainer &trainer, Dataset &data, std::optional<uint64_t> seed)
    : data(data), seed(seed) {
  try {
    buffers = {trainer.createBatchBuffer(), trainer.createBatchBuffer()};
  } catch (const Error &error) {
    failure = error.what();
  }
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
  // Where no thread can start, the work is deferred to the next call.
  if (!isLast)
    filling = std::async(std::launch::async | std::launch::deferred,
                         [this] { return fill(*buffers[0], nextPosition); });
  return Batch::ofBuffer(*buffers[1]);
}

} // namespace autopar::run
