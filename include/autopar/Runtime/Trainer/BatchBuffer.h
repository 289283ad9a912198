#ifndef AUTOPAR_RUNTIME_TRAINER_BATCHBUFFER_H
#define AUTOPAR_RUNTIME_TRAINER_BATCHBUFFER_H

#include "autopar/Runtime/Trainer/LocalRanks.h"

namespace autopar {

struct Batch;

/// A prefetched batch: checked, converted, divided among this process's ranks and copied to their
/// devices. It shares nothing that changes with its trainer, so one thread may fill it while
/// another runs a step on a second buffer, and it may outlive the trainer.
class BatchBuffer {
public:
  /// Has room for a batch of any executable that the ranks have now. Throws Error.
  explicit BatchBuffer(const LocalRanks &ranks);

  /// Takes the batch's tensors, which must be on the host, for its executable. It waits for no step
  /// on another buffer, and for no other process. After an Error the buffer is empty.
  void fill(const Batch &batch);
  void clear();

private:
  friend class Trainer;

  /// One rank's part of one input.
  struct Part {
    Shard shard, dense;
    Shape shape;
    size_t offset = 0, bytes = 0;
  };
  struct Rank {
    int number = 0;
    std::unique_ptr<InputArea> area;
    /// By executable and input. An argument has no bytes.
    std::vector<std::vector<Part>> parts;
    /// For `read`, so that it does not allocate.
    std::vector<InputArea::Piece> pieces;
  };

  std::span<const int64_t> getInputShape(const Rank &rank, int executable, int input) const;
  int chooseExecutable(const Batch &batch) const;
  void fillRank(size_t index, int executable, const Batch &batch);

  // The trainer calls these, with the mutex held.

  /// The executable for which it is filled. Throws Error if the call on `owner` cannot take it.
  int requireFilled(const LocalRanks &owner, std::optional<int> wanted) const;
  /// Copies the `index`-th rank's shards to its inputs.
  void read(int index, const Executor &executor);

  std::mutex mutex;
  /// Identifies the trainer.
  std::shared_ptr<const void> identity;
  Executables executables;
  bool hasPeers;
  std::vector<Rank> ranks;
  /// By executable and input, the shard that covers the full tensor.
  std::vector<std::vector<Shard>> fullInputs;
  std::vector<std::optional<DLTensor>> bound;
  std::optional<int> filledFor;
  bool isSharded = false;
  /// By rank and input. They are taken only where a trainer compares them.
  std::vector<std::vector<uint64_t>> checksums;
};

} // namespace autopar

#endif // AUTOPAR_RUNTIME_TRAINER_BATCHBUFFER_H
