#include "ShapeChoice.h"

#include "autopar/Support/Error.h"

namespace autopar {

std::span<const NamedTensor> getRankTensors(const LocalRanks &ranks, const Batch &batch,
                                            size_t index) {
  if (!batch.isSharded)
    return batch.tensors;
  size_t count = ranks.getExecutors().size(), each = batch.tensors.size() / count;
  if (batch.tensors.size() % count != 0)
    throw Error("the batch has " + std::to_string(batch.tensors.size()) +
                " shards, but needs as many for each of this process's " + std::to_string(count) +
                " ranks");
  return batch.tensors.subspan(index * each, each);
}

static bool hasShape(const DLTensor &tensor) {
  return tensor.ndim == 0 || (tensor.ndim > 0 && tensor.shape != nullptr);
}

static bool fits(const LocalRanks &ranks, int shape, const Batch &batch) {
  std::span<const TensorSpec> specs = ranks.getExecutable(shape).getInputs();
  for (size_t index = 0; index < (batch.isSharded ? ranks.getExecutors().size() : 1); ++index) {
    std::span<const NamedTensor> tensors = getRankTensors(ranks, batch, index);
    if (std::ssize(tensors) != std::ranges::count(specs, proto::Tensor::BATCH, &TensorSpec::role))
      return false;
    for (int input = 0; input < std::ssize(specs); ++input) {
      const TensorSpec &spec = specs[input];
      const Shape &sizes =
          batch.isSharded ? ranks.getExecutors(shape)[index]->getInputShape(input) : spec.shape;
      auto supplies = [&](const NamedTensor &given) {
        return std::ranges::count(spec.names, given.name) > 0 && hasShape(given.tensor) &&
               std::ranges::equal(getShape(given.tensor), sizes);
      };
      if (spec.role == proto::Tensor::BATCH && std::ranges::none_of(tensors, supplies))
        return false;
    }
  }
  return true;
}

static std::string describeMismatch(const LocalRanks &ranks, const Batch &batch) {
  std::string given;
  for (const auto &[name, tensor] : batch.tensors)
    given += (given.empty() ? "" : ", ") + std::string(name) + " " +
             (hasShape(tensor) ? printShape(getShape(tensor)) : "with no shape");
  std::string text = std::string("no executable takes a batch of ") +
                     (batch.isSharded ? "the shards " : "") + (given.empty() ? "no input" : given) +
                     "; pad it, or compile one for it. They take:";
  for (int shape = 0; shape < ranks.getNumShapes(); ++shape)
    text += "\n  " + describeBatch(ranks.getExecutable(shape));
  return text;
}

/// A process's shards may fit several executables, and then those of the others decide.
static int agree(const LocalRanks &ranks, const std::string &own) {
  std::vector<std::string> all = ranks.getWorld().gather(own, "choosing the batch's shape");
  std::string common(own.size(), 1);
  for (size_t process = 0; process < all.size(); ++process) {
    if (all[process].size() != own.size())
      throw Error("rank " + std::to_string(process) +
                  " has no batch; every process must make the same calls");
    auto describeFirst = [&](const std::string &fitting) {
      return describeBatch(ranks.getExecutable(static_cast<int>(fitting.find(1))));
    };
    std::string earlier = common;
    for (size_t shape = 0; shape < own.size(); ++shape)
      if (all[process][shape] == 0)
        common[shape] = 0;
    if (common.find(1) == std::string::npos)
      throw Error("rank " + std::to_string(process) + " was given a batch of " +
                  describeFirst(all[process]) + ", but the ranks before it one of " +
                  describeFirst(earlier) + "; give every process the same batch");
  }
  auto first = static_cast<int>(common.find(1));
  for (int shape = first + 1; shape < ranks.getNumShapes(); ++shape)
    if (common[shape] != 0 &&
        describeBatch(ranks.getExecutable(shape)) != describeBatch(ranks.getExecutable(first)))
      throw Error("the shards fit both executable " + std::to_string(first) + " and " +
                  std::to_string(shape) + "; pass the global batch");
  return first;
}

int chooseShape(const LocalRanks &ranks, const Batch &batch) {
  if (batch.executable) {
    int chosen = *batch.executable;
    bool isCommon = ranks.getWorld().agree(checkingTheBatch, [&] {
      if (chosen < 0 || chosen >= ranks.getNumShapes())
        throw Error("the trainer has no executable " + std::to_string(chosen));
      // The lowest two bits are not compared.
      return static_cast<uint64_t>(chosen) << 2;
    });
    if (!isCommon)
      throw Error("the processes chose different executables; give all batches of the same shape");
    return chosen;
  }
  if (ranks.getNumShapes() == 1)
    return 0;
  int count = 0, last = 0;
  ranks.getWorld().together(checkingTheBatch, [&] {
    for (int shape = 0; shape < ranks.getNumShapes(); ++shape)
      if (fits(ranks, shape, batch)) {
        ++count;
        last = shape;
      }
    if (count == 0)
      throw Error(describeMismatch(ranks, batch));
  });
  if (count == 1 && ranks.getWorld().getNumProcesses() == 1)
    return last;
  std::string own;
  for (int shape = 0; shape < ranks.getNumShapes(); ++shape)
    own += static_cast<char>(fits(ranks, shape, batch));
  return agree(ranks, own);
}

} // namespace autopar
