#ifndef AUTOPAR_TOOLS_RUN_DATASET_H
#define AUTOPAR_TOOLS_RUN_DATASET_H

#include "Options.h"
#include "autopar/Executable/LoadedExecutable.h"
#include "autopar/IO/HostTensor.h"

namespace autopar::run {

/// Where each sample's part of one input lies.
struct Column {
  std::string name;
  DLDataType type;
  /// The input's shape, which is that of a full batch.
  Shape shape;
  /// Sample i starts at `data + i * stride`.
  const std::byte *data;
  int64_t stride;
  /// Keeps `data` alive.
  std::shared_ptr<const void> owner;
};

/// An endless stream of samples: epoch after epoch, each with every sample once.
class Dataset {
public:
  Dataset(std::vector<Column> columns, int64_t numSamples, int64_t batchSize);
  Dataset(Dataset &&) = default;

  int64_t getNumSamples() const { return numSamples; }
  int64_t getBatchSize() const { return batchSize; }
  /// The number of full batches in an epoch.
  int64_t getNumBatches() const { return numSamples / batchSize; }

  /// The samples from `position` of the stream on; in the files' order if there is no seed. Valid
  /// until the next call.
  std::span<const NamedTensor> getBatch(int64_t position, std::optional<uint64_t> seed);
  /// The samples from `first` on, at most a batch of them, and then copies of the sample `filler`.
  std::span<const NamedTensor> getFilledBatch(int64_t first, int64_t filler);
  /// `count` copies of one sample, and then copies of another.
  std::span<const NamedTensor> getMixedBatch(int64_t sample, int64_t count, int64_t other);

  /// The sizes and a checksum, in words, and nothing about paths. Of a large column the checksum
  /// covers only evenly spread blocks, so that start-up does not read a whole corpus.
  std::string describe() const;

private:
  void copySample(int64_t sample, int64_t row);

  std::vector<Column> columns;
  int64_t numSamples, batchSize;
  /// The batch's memory for each column.
  std::vector<std::vector<std::byte>> buffers;
  std::vector<NamedTensor> batch;
};

/// The paths that `openDataset` reads. One may be empty.
std::vector<std::string> listDataFiles(const DataOptions &options);

/// A dataset that gives every input, of at least one batch unless it is held out. Throws Error,
/// naming the file or flag.
Dataset openDataset(const DataOptions &options, std::span<const TensorSpec> inputs);

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_DATASET_H
