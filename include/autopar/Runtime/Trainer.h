#ifndef AUTOPAR_RUNTIME_TRAINER_H
#define AUTOPAR_RUNTIME_TRAINER_H

#include "autopar/Runtime/Executor.h"
#include "autopar/Runtime/Weights.h"
#include "autopar/Runtime/Workers.h"

#include <map>

namespace autopar {

/// A copy of a call's outputs. Only an output that it has not held before allocates.
class Outputs {
public:
  void clear() { tensors.clear(); }
  /// Adds the outputs of the entry that ran last, in the place of any with their names.
  void merge(const proto::Entry &entry, const Executor &executor);
  std::span<const NamedTensor> getTensors() const { return tensors; }

private:
  struct Storage {
    Shape shape;
    std::vector<std::byte> bytes;
  };

  /// By name, and kept across calls, since some outputs come only now and then.
  std::map<std::string, Storage> storage;
  std::vector<NamedTensor> tensors;
};

/// Where the time of one step went. A rank was idle for `wallSeconds - seconds + blockedSeconds`.
struct Timings {
  struct Rank {
    /// Copying its inputs and running its entries.
    double seconds = 0;
    /// The part of that in which a wait had nothing to do.
    double blockedSeconds = 0;
  };

  double wallSeconds = 0;
  std::vector<Rank> ranks;
};

/// The state of all ranks, and a thread for each. Calls from several threads take turns. Every
/// refusal is an Error that leaves the state as it was.
class Trainer {
public:
  Trainer(std::shared_ptr<const LoadedExecutable> executable, std::string_view transport,
          std::span<const NamedTensor> weights, UnknownWeights unknown);
  /// Reads the weights from a safetensors file.
  static std::unique_ptr<Trainer> fromFile(std::shared_ptr<const LoadedExecutable> executable,
                                           std::string_view transport, const std::string &path);

  void step(std::span<const NamedTensor> batch, std::optional<double> learningRate,
            Outputs &outputs);
  void evaluate(std::span<const NamedTensor> batch, Outputs &outputs);
  /// Of the last `step` that succeeded. Throws Error if there is none.
  Timings getTimings();

  /// Copies a whole state tensor into a dense one of its dtype and shape.
  void copyState(std::string_view name, const DLTensor &target);
  /// Writes the parameters and buffers as safetensors, a tied one under its first name.
  void saveWeights(const std::string &path);

private:
  void bindInputs(std::span<const NamedTensor> batch, std::optional<double> learningRate);
  void run(const proto::Entry &entry, Outputs &outputs);
  void runEntry(const proto::Entry &entry);
  void examineChecks(std::string_view entryName) const;
  /// The follower whose condition holds after `entry` ran, or null.
  const proto::Entry *findFollower(const proto::Entry &entry);
  void runOnRanks(FunctionRef<void(Executor &)> job);
  void gatherState(int index, std::byte *target) const;
  void requireHealthy() const;

  std::shared_ptr<const LoadedExecutable> executable;
  std::mutex mutex;
  // By rank.
  std::vector<std::unique_ptr<Device>> devices;
  std::vector<std::unique_ptr<Transport>> transports;
  std::vector<std::unique_ptr<Executor>> executors;
  std::unique_ptr<Workers> rankThreads;
  // By input: the present call's whole tensors, and the scalars that arguments point to.
  std::vector<std::optional<DLTensor>> inputs;
  std::vector<double> arguments;
  /// Of the present call and of the last step. Both are sized once, so a step does not allocate.
  Timings timings, stepTimings;
  bool hasStepped = false;
  /// Why a rank stopped in the middle of a call, after which the state cannot be trusted.
  std::string failure;
};

} // namespace autopar

#endif // AUTOPAR_RUNTIME_TRAINER_H
