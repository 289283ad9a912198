#include "ShapeChoice.h"

#include "Binding.h"
#include "autopar/Support/Error.h"

namespace autopar {

bool takesBatch(const LocalRanks &ranks, int shape, const Batch &batch) {
  std::span<const TensorSpec> specs = ranks.getExecutable(shape).getInputs();
  std::span<const std::unique_ptr<Executor>> executors = ranks.getExecutors(shape);
  for (size_t index = 0; index < (batch.isSharded ? executors.size() : 1); ++index) {
    auto getInputShape = [&](int input) -> std::span<const int64_t> {
      return batch.isSharded ? executors[index]->getInputShape(input) : specs[input].shape;
    };
    if (!matchInputs(specs, getInputShape, getRankTensors(batch, index, executors.size())))
      return false;
  }
  return true;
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

int chooseShape(const LocalRanks &ranks, const Batch &batch, FunctionRef<bool(int)> fits) {
  if (ranks.getNumShapes() == 1)
    return 0;
  int count = 0, last = 0;
  ranks.getWorld().together(checkingTheBatch, [&] {
    for (int shape = 0; shape < ranks.getNumShapes(); ++shape)
      if (fits(shape)) {
        ++count;
        last = shape;
      }
    if (count == 0)
      throw Error(describeMismatch(ranks.getExecutables(), batch));
  });
  if (count == 1 && ranks.getWorld().getNumProcesses() == 1)
    return last;
  std::string own;
  for (int shape = 0; shape < ranks.getNumShapes(); ++shape)
    own += static_cast<char>(fits(shape));
  return agree(ranks, own);
}

} // namespace autopar
