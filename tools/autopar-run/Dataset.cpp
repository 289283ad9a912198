#include "Dataset.h"

#include "Shuffle.h"
#include "autopar/Core/Executable.h"

namespace autopar::run {

/// The checksum reads at most this many blocks of a column.
constexpr int64_t checkedBlocks = 256, blockBytes = 65536;

Dataset::Dataset(std::vector<Column> given, int64_t numSamples, int64_t batchSize)
    : columns(std::move(given)), numSamples(numSamples), batchSize(batchSize) {
  // The description must not depend on the order of files or inputs.
  std::ranges::sort(columns, {}, &Column::name);
  buffers.reserve(columns.size());
  for (const Column &column : columns) {
    buffers.emplace_back(Shard::full(column.shape).getNumElements() * (column.type.bits / 8));
    batch.push_back(
        {column.name.c_str(), makeTensor(buffers.back().data(), column.type, column.shape)});
  }
}

std::span<const NamedTensor> Dataset::getBatch(int64_t position, std::optional<uint64_t> seed) {
  for (int64_t row = 0; row < batchSize; ++row) {
    int64_t epoch = (position + row) / numSamples, place = (position + row) % numSamples;
    copySample(seed ? getShuffled(place, numSamples, *seed, epoch) : place, row);
  }
  return batch;
}

std::span<const NamedTensor> Dataset::getFilledBatch(int64_t first, int64_t filler) {
  for (int64_t row = 0; row < batchSize; ++row)
    copySample(first + row < numSamples ? first + row : filler, row);
  return batch;
}

std::span<const NamedTensor> Dataset::getMixedBatch(int64_t sample, int64_t count, int64_t other) {
  for (int64_t row = 0; row < batchSize; ++row)
    copySample(row < count ? sample : other, row);
  return batch;
}

void Dataset::copySample(int64_t sample, int64_t row) {
  for (size_t i = 0; i < columns.size(); ++i) {
    int64_t bytes = std::ssize(buffers[i]) / batchSize;
    std::copy_n(columns[i].data + sample * columns[i].stride, bytes,
                buffers[i].data() + row * bytes);
  }
}

std::string Dataset::describe() const {
  std::string summary;
  for (size_t i = 0; i < columns.size(); ++i) {
    const Column &column = columns[i];
    summary += column.name + getName(column.type) + printShape(column.shape);
    int64_t bytes = (numSamples - 1) * column.stride + std::ssize(buffers[i]) / batchSize;
    int64_t spacing = std::max(blockBytes, (bytes + checkedBlocks - 1) / checkedBlocks);
    for (int64_t begin = 0; begin < bytes; begin += spacing)
      summary +=
          std::to_string(getChecksum({reinterpret_cast<const char *>(column.data + begin),
                                      static_cast<size_t>(std::min(blockBytes, bytes - begin))}));
  }
  return std::to_string(numSamples) + " samples in batches of " + std::to_string(batchSize) +
         " with checksum " + std::to_string(getChecksum(summary));
}

} // namespace autopar::run
