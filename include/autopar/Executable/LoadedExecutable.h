#ifndef AUTOPAR_EXECUTABLE_LOADEDEXECUTABLE_H
#define AUTOPAR_EXECUTABLE_LOADEDEXECUTABLE_H

#include "autopar/Executable/Collective.h"
#include "autopar/Sharding/Layout.h"
#include "autopar/executable.pb.h"

#include <algorithm>
#include <functional>

namespace autopar {

/// A state tensor or an input.
struct TensorSpec {
  /// Never empty.
  std::vector<std::string> names;
  proto::Tensor::Role role;
  proto::DType dtype;
  Layout layout;
  Shape shape;
  double defaultValue;

  const std::string &getName() const { return names.front(); }
  /// Whether the weights supply it.
  bool isWeight() const {
    return role == proto::Tensor::PARAMETER || role == proto::Tensor::BUFFER ||
           role == proto::Tensor::CONSTANT;
  }
};

/// An executable that is safe to run, as far as that does not depend on its native code: every
/// buffer and view lies inside its memory, every index is in range, and ranks that share
/// collectives start them in one order. Its Repeats and Calls are unrolled.
class LoadedExecutable {
public:
  /// Throws Error, naming `origin` and the faulty part.
  LoadedExecutable(proto::Executable executable, std::string_view origin);

  const proto::Executable &getMessage() const { return message; }
  const Mesh &getMesh() const { return mesh; }
  int getNumMicroBatches() const { return std::max(message.micro_batches(), 1); }
  std::span<const TensorSpec> getState() const { return state; }
  std::span<const TensorSpec> getInputs() const { return inputs; }
  const proto::Program &getProgram(int rank) const { return *places[rank].program; }
  std::span<const int64_t> getRankTable(int rank) const { return places[rank].table; }
  ResolvedCollective resolve(const proto::Collective &collective, int rank) const {
    return resolver.resolve(collective, rank);
  }

  LoadedExecutable(const LoadedExecutable &) = delete;
  LoadedExecutable &operator=(const LoadedExecutable &) = delete;

private:
  struct Place {
    const proto::Program *program = nullptr;
    std::span<const int64_t> table;
  };

  void placeRanks();
  void checkShards(int rank) const;
  void checkEntries(int rank) const;
  void checkCollectives(const std::string &entryName) const;

  proto::Executable message;
  Mesh mesh;
  std::vector<TensorSpec> state, inputs;
  std::vector<Place> places;
  mutable CollectiveResolver resolver{mesh, getNumMicroBatches()};
};

/// Null if there is none.
const proto::Entry *findEntry(const proto::Program &program, std::string_view name);

/// Checks what is the same on all of a program's ranks, once it is unrolled. Throws Error.
void validateProgram(const proto::Program &program, int numKernels, bool isForGpu = false);

/// Runs `body`, and puts `context` in front of the message of an Error that it throws.
void withContext(const std::string &context, const std::function<void()> &body);

} // namespace autopar

#endif // AUTOPAR_EXECUTABLE_LOADEDEXECUTABLE_H
