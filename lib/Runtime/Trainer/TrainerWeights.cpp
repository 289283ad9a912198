// How a trainer's weights come in and go out.

#include "Replicas.h"
#include "SaveHistory.h"
#include "autopar/Core/Executable.h"
#include "autopar/IO/WeightFiles.h"
#include "autopar/Runtime/Trainer.h"
#include "autopar/Support/Error.h"

#include <algorithm>
#include <filesystem>

namespace autopar {

Trainer::Trainer(Executables executables, const TrainerOptions &options,
                 std::span<const NamedTensor> weights, UnknownWeights unknown)
    : Trainer(std::move(executables), options) {
  ranks.getWorld().together("loading the weights", [&] { setWeights(weights, unknown); });
  acceptState();
}

std::unique_ptr<Trainer> Trainer::fromFile(Executables executables, const TrainerOptions &options,
                                           const std::string &path) {
  auto trainer = std::make_unique<Trainer>(std::move(executables), options);
  trainer->ranks.getWorld().together("loading the weights", [&] {
    WeightFiles files(path, trainer->ranks.getExecutable().getState());
    withContext(path, [&] { trainer->setWeights(files.getTensors(), UnknownWeights::Ignore); });
    trainer->weightsWarning = files.getWarning();
    for (const std::string &file : listWeightFiles(path))
      trainer->getSaveHistory().sources.push_back({"the given weights", resolvePath(file)});
  });
  trainer->acceptState();
  return trainer;
}

void Trainer::setWeights(std::span<const NamedTensor> weights, UnknownWeights unknown) {
  std::vector<const DLTensor *> state =
      matchWeights(ranks.getExecutable().getState(), weights, unknown, ranks.getAdmittingDevice());
  ranks.run([&](int, Executor &executor) {
    for (int i = 0; i < std::ssize(state); ++i)
      if (state[i] != nullptr)
        executor.setState(i, *state[i]);
    executor.getDevice().finish();
  });
}

bool Trainer::holdsState(std::string_view name) {
  bool holds = false;
  withRanks([&](LocalRanks &) {
    int index = findState(name);
    for (const std::unique_ptr<Executor> &executor : ranks.getExecutors())
      holds |= executor->getStateShard(index).getNumElements() > 0;
  });
  return holds;
}

void Trainer::setState(std::string_view name, const DLTensor &tensor) {
  withRanks([&](LocalRanks &) {
    std::span<const TensorSpec> state = ranks.getExecutable().getState();
    int index = findState(name);
    checkTensor(tensor, state[index].dtype, state[index].shape, Conversion::IntegersAndFloats,
                state[index].isWeight() ? "weight" : "the state", name,
                &ranks.getAdmittingDevice());
    ranks.run([&](int, Executor &executor) {
      for (int i = 0; i < std::ssize(state); ++i)
        if (i == index || (state[i].isCopy() && state[i].owner == index))
          executor.setState(i, tensor);
      executor.getDevice().finish();
    });
  });
}

void Trainer::acceptState() {
  withRanks([&](LocalRanks &) {
    requireSameWeights(ranks);
    getSaveHistory().divergence.accept(ranks, /*isTrusted=*/true);
  });
}

SaveHistory &Trainer::getSaveHistory() {
  if (!saveHistory)
    saveHistory = std::make_shared<SaveHistory>();
  return *saveHistory;
}

std::string Trainer::findDivergence(StateScope scope) {
  std::string fault;
  withRanks([&](LocalRanks &) { fault = getSaveHistory().divergence.find(ranks, scope); });
  return fault;
}

void Trainer::saveWeights(const std::string &path) {
  withRanks([&](LocalRanks &) {
    getSaveHistory().divergence.require(ranks, StateScope::Weights, "the weights are not saved");
    std::span<const TensorSpec> state = ranks.getExecutable().getState();
    std::vector<int> indices;
    for (int i = 0; i < std::ssize(state); ++i)
      if (state[i].role == proto::Tensor::PARAMETER || state[i].role == proto::Tensor::BUFFER)
        indices.push_back(i);
    // The tensors are gathered in the order in which the file stores them.
    std::ranges::stable_sort(indices, std::greater(),
                             [&](int i) { return getByteWidth(state[i].dtype); });
    std::vector<NamedTensor> tensors;
    tensors.reserve(indices.size());
    for (int i : indices)
      tensors.push_back({state[i].getName().c_str(),
                         makeTensor(nullptr, getHostType(state[i].dtype), state[i].shape)});
    std::error_code ignored;
    std::string file =
        std::filesystem::is_directory(path, ignored) ? path + "/" + modelFileName : path;
    ranks.getWorld().together("saving the weights", [&] {
      // A link may point to a file that others share, as in Hugging Face's cache.
      if (ranks.getWorld().getProcess() == 0 && std::filesystem::is_symlink(file, ignored))
        requireSeparateOutputs(getSaveHistory().sources, {{"saving through this link", file}});
    });
    // One process writes. All take part in every gather, whatever becomes of the file.
    size_t next = 0;
    std::exception_ptr failure;
    try {
      if (ranks.getWorld().getProcess() == 0)
        writeSafetensors(file, tensors, [&](size_t, std::byte *target) {
          ranks.gatherState(indices[next++], target);
        });
    } catch (const std::exception &) {
      failure = std::current_exception();
    }
    while (next < indices.size())
      ranks.gatherState(indices[next++], nullptr);
    ranks.getWorld().together("saving the weights", [&] {
      if (failure)
        std::rethrow_exception(failure);
    });
  });
}

} // namespace autopar
