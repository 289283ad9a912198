#ifndef AUTOPAR_LIB_RUNTIME_TRAINER_BATCHCOMPARISON_H
#define AUTOPAR_LIB_RUNTIME_TRAINER_BATCHCOMPARISON_H

#include "autopar/Runtime/Trainer/LocalRanks.h"

namespace autopar {

/// Refuses a call for which ranks were given different values of what they should hold alike.
/// Each would take its own rows of its own batch, and the rest would be dropped in silence.
class BatchComparison {
public:
  /// What one call has bound.
  struct Call {
    int shape = 0;
    bool trains = false, isSharded = false;
    /// The tensor of each input: one list for each local rank if the call is sharded, and otherwise
    /// a single list.
    std::span<const std::vector<std::optional<DLTensor>>> inputs;
    /// For a prefetched batch, in the same order: the checksums of the inputs that have no tensor.
    std::span<const std::vector<uint64_t>> checksums;
  };

  explicit BatchComparison(LocalRanks &ranks);

  /// Takes the checksums, and returns one number for what all processes must have alike.
  uint64_t record(const Call &call);
  /// All processes call it after `record`, and throw the same Error. `areAlike` says whether
  /// `record` returned the same number in all.
  void compare(bool areAlike);

private:
  struct Input {
    Shard full;
    /// For each rank, the first rank that holds the same shard. Empty if no two do.
    std::vector<int> holders;
  };

  void compareRows(std::span<const uint64_t> all) const;

  LocalRanks &ranks;
  /// The inputs of each shape.
  std::vector<std::vector<Input>> inputs;
  Call last;
  /// A row for each rank of this process: the kind of call, and then a checksum for each input.
  std::vector<uint64_t> rows;
  size_t width = 0;
  std::vector<std::byte> fetched;
};

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_TRAINER_BATCHCOMPARISON_H
