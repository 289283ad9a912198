#ifndef AUTOPAR_RUNTIME_TRAINER_H
#define AUTOPAR_RUNTIME_TRAINER_H

#include "autopar/Runtime/Trainer/BatchBuffer.h"
#include "autopar/Runtime/Trainer/LocalRanks.h"
#include "autopar/Runtime/Trainer/Weights.h"

#include <map>

namespace autopar {

class BatchComparison;
struct SaveHistory;

/// The parameters, buffers and constants, or those and the optimizer's state.
enum class StateScope : uint8_t { Weights, All };

/// A copy of a call's outputs. Only an output that it has not held before allocates.
class Outputs {
public:
  void clear() {
    tensors.clear();
    meanParts.clear();
  }
  /// Adds the outputs of the entry that ran last, in the place of any with their names.
  void merge(const proto::Entry &entry, const Executor &executor);
  std::span<const NamedTensor> getTensors() const { return tensors; }
  /// The scalars with which `evaluate` says how to average its outputs over batches. See Means.h.
  std::span<const NamedTensor> getMeanParts() const { return meanParts; }

private:
  struct Storage {
    Shape shape;
    std::vector<std::byte> bytes;
  };

  /// The outputs' memory, by name. It is kept across calls, since only some steps have some
  /// outputs.
  std::map<std::string, Storage> storage;
  std::vector<NamedTensor> tensors, meanParts;
};

/// The inputs of one call.
struct Batch {
  /// Takes the full tensors, from which each rank extracts its shards.
  Batch(std::span<const NamedTensor> tensors = {}) : tensors(tensors) {}
  Batch(const std::vector<NamedTensor> &tensors) : tensors(tensors) {}
  /// Takes the shards of all inputs for each rank of this process in turn.
  static Batch ofShards(std::span<const NamedTensor> tensors) {
    Batch batch(tensors);
    batch.isSharded = true;
    return batch;
  }
  /// Takes what the buffer was last filled with, which stays there.
  static Batch ofBuffer(BatchBuffer &buffer) {
    Batch batch;
    batch.buffer = &buffer;
    return batch;
  }

  std::span<const NamedTensor> tensors;
  bool isSharded = false;
  /// If it is set, it stands in for the two fields above.
  BatchBuffer *buffer = nullptr;
  /// Values for the executable's arguments, in the place of their defaults.
  std::span<const AutoparArgument> arguments;
  /// The index of the executable to run. Default: the first that takes the tensors' shapes.
  std::optional<int> executable;
};

/// The state of this process's ranks. Calls from several threads take turns, and all processes of a
/// job make the same calls. Every refusal is an Error, in all of them, that leaves the state as it
/// was. Given several executables, a call runs the one whose inputs have the batch's shapes.
class Trainer {
public:
  Trainer(Executables executables, const TrainerOptions &options,
          std::span<const NamedTensor> weights, UnknownWeights unknown);
  /// The weights are zero, for a checkpoint to replace.
  Trainer(Executables executables, const TrainerOptions &options);
  ~Trainer();
  /// Reads the weights from a safetensors file or a Hugging Face folder.
  static std::unique_ptr<Trainer> fromFile(Executables executables, const TrainerOptions &options,
                                           const std::string &path);

  /// A sentence that names the tensors that `fromFile` found and the program does not use, or "".
  const std::string &getWeightsWarning() const { return weightsWarning; }

  /// Adds an executable that shares the state, or only reads a part of it, and returns its index.
  int addExecutable(std::shared_ptr<const LoadedExecutable> executable);

  /// Whether this process holds any part of a state tensor.
  bool holdsState(std::string_view name);
  /// Keeps this process's shards of a full tensor, also in its master if it is a weight. It waits
  /// for no other process, so each needs to read only what it holds.
  void setState(std::string_view name, const DLTensor &tensor);
  /// All processes call it after their calls of `setState`. Throws Error if their weights differ.
  void acceptState();

  /// The ranks that run in this process, ascending.
  std::vector<int> getRanks() const;

  /// A buffer for prefetching batches of the present executables. Other processes need not make
  /// one.
  std::unique_ptr<BatchBuffer> createBatchBuffer();

  /// On CPU threads these two obey the thread's Interrupt: they throw Interrupted, and leave the
  /// state as it was, unless its update has begun.
  void step(const Batch &batch, std::optional<double> learningRate, Outputs &outputs);
  void evaluate(const Batch &batch, Outputs &outputs);
  /// Stands in for `step` or `evaluate` in a process that has no batch. Throws Error with `reason`,
  /// here and from that call in the other processes.
  void refuseBatch(const std::string &reason);
  /// The timings of the last `step` that succeeded. Throws Error if there is none.
  Timings getTimings();

  /// Copies a full, unsharded state tensor into a dense one of its dtype and shape.
  void copyState(std::string_view name, const DLTensor &target);
  /// Writes the parameters and buffers as safetensors, a tied one under its first name. If `path`
  /// is a folder, the file is its model.safetensors. Refuses weights that have diverged.
  void saveWeights(const std::string &path);
  /// Names a tensor that training has made NaN or infinite: "the weight 'w' holds a NaN". Else "".
  std::string findDivergence(StateScope scope);

  /// Stops the job in all processes, for good. It does not wait for a call that is running.
  void abort(const std::string &reason) { ranks.abort(reason); }

  /// Runs `access` between two steps.
  void withRanks(FunctionRef<void(LocalRanks &)> access);
  /// For the runtime's own use, within `withRanks`.
  SaveHistory &getSaveHistory();

private:
  void sizeForExecutables();
  int findState(std::string_view name) const;
  void setWeights(std::span<const NamedTensor> weights, UnknownWeights unknown);
  void bindInputs(const Batch &batch, std::optional<double> learningRate);
  void bindRank(int index, const Batch &batch);
  /// Sets `shape` and the ranks' inputs, and runs the entry "check". Returns the call's checksum.
  uint64_t acceptBatch(std::string_view entryName, const Batch &batch,
                       std::optional<double> learningRate);
  void run(std::string_view entryName, Batch batch, std::optional<double> learningRate,
           Outputs &outputs);
  /// Throws Interrupted, with the entry undone, or else leaves `interrupt` held.
  void runEntry(const std::string &name, Interrupt *interrupt);
  void examineChecks(std::string_view entryName) const;
  bool hasChecks(std::string_view entryName) const;
  /// The follower whose condition holds after `entry` ran, or null.
  const proto::Entry *findFollower(const proto::Entry &entry);
  const proto::Program &getFirstProgram() const;

  std::mutex mutex;
  LocalRanks ranks;
  std::shared_ptr<SaveHistory> saveHistory;
  std::string weightsWarning;
  std::unique_ptr<BatchComparison> comparison;
  /// The index of the executable that the present call runs.
  int shape = 0;
  /// For each rank, or for all at once, the present call's tensor for each input.
  std::vector<std::vector<std::optional<DLTensor>>> inputs;
  /// For each input, the scalar that it points to if it is an argument.
  std::vector<double> arguments;
  /// It is sized once, so that a step does not allocate.
  Timings stepTimings;
  bool hasStepped = false;
};

} // namespace autopar

#endif // AUTOPAR_RUNTIME_TRAINER_H
