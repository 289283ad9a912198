#include "Dataset.h"

#include "Shuffle.h"
#include "autopar/Core/Executable.h"
#include "autopar/Support/Error.h"

namespace autopar::run {

ByteSource viewBytes(const std::byte *data, std::shared_ptr<const void> owner) {
  return [data, owner = std::move(owner)](int64_t begin, std::span<std::byte> target) {
    std::copy_n(data + begin, target.size(), target.begin());
  };
}

std::string hashBlocks(const ByteSource &read, int64_t size) {
  constexpr int64_t mostBlocks = 256, blockBytes = 65536;
  int64_t spacing = std::max(blockBytes, (size + mostBlocks - 1) / mostBlocks);
  std::string sums, block;
  for (int64_t begin = 0; begin < size; begin += spacing) {
    block.resize(std::min(blockBytes, size - begin));
    read(begin, std::as_writable_bytes(std::span(block)));
    sums += std::to_string(getChecksum(block));
  }
  return sums;
}

Dataset::Dataset(std::vector<Column> given, int64_t numSamples, std::optional<int64_t> numRows,
                 std::optional<Windows> windows)
    : columns(std::move(given)), numSamples(numSamples), batchSize(numRows.value_or(1)),
      hasRows(numRows.has_value()), windows(std::move(windows)) {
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
    copySample(seed ? getShuffled(place, numSamples, *seed, epoch) : place, row, getShift(epoch));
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

void Dataset::copySample(int64_t sample, int64_t row, int64_t tokens) {
  for (size_t i = 0; i < columns.size(); ++i) {
    int64_t bytes = std::ssize(buffers[i]) / batchSize, stride = columns[i].stride;
    columns[i].read(sample * stride + tokens * (stride / getSampleLength()),
                    std::span(buffers[i]).subspan(row * bytes, bytes));
  }
}

Place Dataset::getPlace(int64_t position) const {
  int64_t epoch = position / numSamples;
  return {epoch, position % numSamples * getSampleLength() + getShift(epoch)};
}

// The windows that fit after the offset get the epoch's last positions. With 20 tokens, windows of
// 4 and the offset 6, those are the three at 6, 10 and 14: positions 2 to 4, shifted by -2.
int64_t Dataset::seek(Place place) {
  int64_t length = getSampleLength(), size = windows ? windows->numTokens : numSamples;
  if (place.offset > size || place.epoch > (int64_t{1} << 61) / numSamples)
    throw Error("its place lies outside the data");
  int64_t first = numSamples - (size - place.offset) / length;
  shiftedEpoch = place.epoch;
  shift = place.offset - first * length;
  return place.epoch * numSamples + first;
}

uint64_t Dataset::hashColumns(int64_t numRows) const {
  std::string summary;
  for (size_t i = 0; i < columns.size(); ++i) {
    const Column &column = columns[i];
    Shape shape = column.shape;
    if (hasRows)
      shape.front() = numRows;
    int64_t bytes = (numSamples - 1) * column.stride + std::ssize(buffers[i]) / batchSize;
    summary +=
        column.name + getName(column.type) + printShape(shape) + hashBlocks(column.read, bytes);
  }
  return getChecksum(summary);
}

std::string Dataset::describe() const {
  if (windows)
    return windows->describe();
  return std::to_string(numSamples) + (hasRows ? " samples" : " batches") + " with checksum " +
         std::to_string(hashColumns(1));
}

std::string Dataset::describeAsInVersion1(int64_t savedBatchSize) const {
  int64_t size = hasRows ? savedBatchSize : 1;
  return std::to_string(numSamples) + " samples in batches of " + std::to_string(size) +
         " with checksum " + std::to_string(hashColumns(size));
}

} // namespace autopar::run
