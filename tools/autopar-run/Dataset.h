#ifndef AUTOPAR_TOOLS_RUN_DATASET_H
#define AUTOPAR_TOOLS_RUN_DATASET_H

#include "Options.h"
#include "autopar/Executable/LoadedExecutable.h"
#include "autopar/IO/HostTensor.h"

#include <functional>

namespace autopar::run {

/// Fills a target with the bytes from an offset on.
using ByteSource = std::function<void(int64_t, std::span<std::byte>)>;

/// Reads from `data`, which `owner` keeps alive.
ByteSource viewBytes(const std::byte *data, std::shared_ptr<const void> owner);
/// Checksums of the first `size` bytes, as text. Of a large source they cover only evenly spread
/// blocks, so that start-up does not read a whole corpus.
std::string hashBlocks(const ByteSource &read, int64_t size);

/// Where each sample's part of one input lies.
struct Column {
  std::string name;
  DLDataType type;
  /// The input's shape, which is that of a full batch.
  Shape shape;
  /// Sample i starts at the offset `i * stride`.
  ByteSource read;
  int64_t stride;
};

/// How samples are cut from a stream of tokens.
struct Windows {
  int64_t length;
  /// The tokens that windows may cover: all but a last one that is only a label.
  int64_t numTokens;
  /// Describes the tokens and what the inputs get of them, whatever the length.
  std::function<std::string()> describe;
};

/// A place in the stream of samples that depends on neither the batch size nor the window length.
struct Place {
  int64_t epoch = 0;
  /// How much of the epoch is used: in tokens if the samples are windows, and otherwise in samples.
  int64_t offset = 0;
};

/// An endless stream of samples: epoch after epoch, each with every sample once.
class Dataset {
public:
  /// A sample is a row of each input or, without `numRows`, a whole batch.
  Dataset(std::vector<Column> columns, int64_t numSamples, std::optional<int64_t> numRows,
          std::optional<Windows> windows = std::nullopt);
  Dataset(Dataset &&) = default;

  int64_t getNumSamples() const { return numSamples; }
  int64_t getBatchSize() const { return batchSize; }
  /// The number of full batches in an epoch.
  int64_t getNumBatches() const { return numSamples / batchSize; }
  /// A sample's length in the units of a Place's offset.
  int64_t getSampleLength() const { return windows ? windows->length : 1; }

  /// The samples from `position` of the stream on; in the files' order if there is no seed. Valid
  /// until the next call.
  std::span<const NamedTensor> getBatch(int64_t position, std::optional<uint64_t> seed);
  /// The samples from `first` on, at most a batch of them, and then copies of the sample `filler`.
  std::span<const NamedTensor> getFilledBatch(int64_t first, int64_t filler);
  /// `count` copies of one sample, and then copies of another.
  std::span<const NamedTensor> getMixedBatch(int64_t sample, int64_t count, int64_t other);

  Place getPlace(int64_t position) const;
  /// Returns the position of `place`. If that lies inside a window, the rest of its epoch is cut
  /// anew from there, and must be read without a seed. Throws Error if there is no such place.
  int64_t seek(Place place);

  /// The sizes and a checksum, in words, and nothing about paths, the batch size or the length of
  /// windows.
  std::string describe() const;
  /// What a status of version 1 holds about this data, for a run with batches of `savedBatchSize`.
  std::string describeAsInVersion1(int64_t savedBatchSize) const;

private:
  /// `tokens` moves a window's start.
  void copySample(int64_t sample, int64_t row, int64_t tokens = 0);
  int64_t getShift(int64_t epoch) const { return epoch == shiftedEpoch ? shift : 0; }
  uint64_t hashColumns(int64_t numRows) const;

  std::vector<Column> columns;
  int64_t numSamples, batchSize;
  bool hasRows;
  std::optional<Windows> windows;
  /// In this one epoch, window i starts at token `i * length + shift`.
  int64_t shiftedEpoch = 0, shift = 0;
  /// The batch's memory for each column.
  std::vector<std::vector<std::byte>> buffers;
  std::vector<NamedTensor> batch;
};

/// The paths that `openDataset` reads.
std::vector<std::string> listDataFiles(const DataOptions &options);

/// A dataset that gives every input, of at least one batch unless it is held out. Throws Error,
/// naming the file or flag.
Dataset openDataset(const DataOptions &options, std::span<const TensorSpec> inputs);

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_DATASET_H
