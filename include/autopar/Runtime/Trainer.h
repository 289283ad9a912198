#ifndef AUTOPAR_RUNTIME_TRAINER_H
#define AUTOPAR_RUNTIME_TRAINER_H

#include "autopar/Runtime/Executor.h"
#include "autopar/Runtime/Weights.h"
#include "autopar/Runtime/Workers.h"

namespace autopar {

/// A copy of a call's outputs. Filling it again from the same entry allocates nothing.
class Outputs {
public:
  void assign(const proto::Entry &entry, const Executor &executor);
  std::span<const NamedTensor> getTensors() const { return tensors; }

private:
  struct Storage {
    std::string name;
    Shape shape;
    std::vector<std::byte> bytes;
  };

  std::vector<Storage> storage;
  std::vector<NamedTensor> tensors;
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

  /// Copies a whole state tensor into a dense one of its dtype and shape.
  void copyState(std::string_view name, const DLTensor &target);
  /// Writes the parameters and buffers as safetensors, a tied one under its first name.
  void saveWeights(const std::string &path);

private:
  void bindInputs(std::span<const NamedTensor> batch, std::optional<double> learningRate);
  void run(const proto::Entry &entry, Outputs &outputs);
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
  /// Why a rank stopped in the middle of a call, after which the state cannot be trusted.
  std::string failure;
};

} // namespace autopar

#endif // AUTOPAR_RUNTIME_TRAINER_H
