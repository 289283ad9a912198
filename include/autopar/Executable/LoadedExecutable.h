#ifndef AUTOPAR_EXECUTABLE_LOADEDEXECUTABLE_H
#define AUTOPAR_EXECUTABLE_LOADEDEXECUTABLE_H

#include "autopar/Executable/Collective.h"
#include "autopar/Sharding/Layout.h"
#include "autopar/executable.pb.h"

#include <algorithm>
#include <array>

namespace autopar {

/// How checkpoints spell the slots. But for the last, the names of state end in the same words.
constexpr auto slotWords = std::to_array<std::pair<std::string_view, proto::Tensor::Slot>>(
    {{"master", proto::Tensor::MASTER},
     {"before_merge", proto::Tensor::BEFORE_MERGE},
     {"gradient_sum", proto::Tensor::GRADIENT_SUM},
     {"velocity", proto::Tensor::VELOCITY},
     {"held", proto::Tensor::HELD},
     {"momentum", proto::Tensor::MOMENTUM},
     {"exp_avg", proto::Tensor::EXP_AVG},
     {"exp_avg_sq", proto::Tensor::EXP_AVG_SQ},
     {"step", proto::Tensor::STEP},
     {"named", proto::Tensor::NAMED}});

/// The role of the state in a slot.
inline proto::Tensor::Role getRole(proto::Tensor::Slot slot) {
  return slot == proto::Tensor::STEP ? proto::Tensor::COUNTER : proto::Tensor::OPTIMIZER;
}

/// A state tensor or an input.
struct TensorSpec {
  /// Never empty.
  std::vector<std::string> names;
  proto::Tensor::Role role;
  proto::DType dtype;
  Layout layout;
  Shape shape;
  double defaultValue;
  proto::Tensor::Slot slot = proto::Tensor::NO_SLOT;
  /// The index of the weight that has the slot, or -1.
  int owner = -1;

  const std::string &getName() const { return names.front(); }
  /// Whether the weights supply it.
  bool isWeight() const {
    return role == proto::Tensor::PARAMETER || role == proto::Tensor::BUFFER ||
           role == proto::Tensor::CONSTANT;
  }
  /// Whether it starts as a copy of its owner. It then has the owner's shape, and its dtype or f32
  /// for a 16-bit float.
  bool isCopy() const {
    return slot == proto::Tensor::MASTER || slot == proto::Tensor::BEFORE_MERGE;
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
  /// The state that training is defined by: all of the message's, but for the weights' resident
  /// 16-bit copies, which come last.
  std::span<const TensorSpec> getState() const { return getAllState().first(numOwnState); }
  std::span<const TensorSpec> getAllState() const { return state; }
  std::span<const TensorSpec> getInputs() const { return inputs; }
  const proto::Program &getProgram(int rank) const { return *places[rank].program; }
  bool isOnGpu(int rank) const;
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
  size_t numOwnState = 0;
  std::vector<Place> places;
  mutable CollectiveResolver resolver{mesh, getNumMicroBatches()};
};

/// Null if there is none.
const proto::Entry *findEntry(const proto::Program &program, std::string_view name);

/// Checks what is the same on all of a program's ranks, once it is unrolled. Throws Error.
void validateProgram(const proto::Program &program, int numKernels, bool isForGpu = false);

} // namespace autopar

#endif // AUTOPAR_EXECUTABLE_LOADEDEXECUTABLE_H
