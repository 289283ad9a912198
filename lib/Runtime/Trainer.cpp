#include "autopar/Runtime/Trainer.h"

#include "autopar/Core/Error.h"
#include "autopar/Core/Executable.h"
#include "autopar/Core/Text.h"
#include "autopar/Runtime/Cpu/Machine.h"
#include "autopar/Runtime/Safetensors.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <sstream>

namespace autopar {

using Clock = std::chrono::steady_clock;

static double toSeconds(std::chrono::duration<double> time) { return time.count(); }

/// The index of the tensor with this name, among those that `isEligible` accepts. Throws Error.
static int findTensor(std::span<const TensorSpec> specs, std::string_view name,
                      std::string_view kind, FunctionRef<bool(const TensorSpec &)> isEligible) {
  for (int i = 0; i < std::ssize(specs); ++i)
    if (isEligible(specs[i]) && std::ranges::count(specs[i].names, name) > 0)
      return i;
  std::vector<std::string> names;
  for (const TensorSpec &spec : specs)
    if (isEligible(spec))
      names.insert(names.end(), spec.names.begin(), spec.names.end());
  throw Error("the program has no " + std::string(kind) + " '" + std::string(name) + "'" +
              suggest(name, names));
}

void Outputs::merge(const proto::Entry &entry, const Executor &executor) {
  for (const proto::Output &output : entry.outputs()) {
    auto &[name, own] = *storage.try_emplace(output.name()).first;
    own.shape.assign(output.shape().begin(), output.shape().end());
    const std::byte *data = executor.read(output.buffer());
    own.bytes.assign(data, data + output.buffer().bytes());
    auto place = std::ranges::find(tensors, name.c_str(), &NamedTensor::name);
    (place != tensors.end() ? *place : tensors.emplace_back()) = {
        name.c_str(), makeTensor(own.bytes.data(), getHostType(output.dtype()), own.shape)};
  }
}

Trainer::Trainer(std::shared_ptr<const LoadedExecutable> loaded, std::string_view transport,
                 std::span<const NamedTensor> weights, UnknownWeights unknown)
    : executable(std::move(loaded)), inputs(executable->getInputs().size()),
      arguments(inputs.size()) {
  if (transport != "threads")
    throw Error("there is no transport '" + std::string(transport) + "'; use 'threads'");
  DebugSwitches switches = DebugSwitches::fromEnvironment();
  std::vector<const DLTensor *> state = matchWeights(executable->getState(), weights, unknown);

  int numRanks = executable->getMesh().getNumRanks();
  devices = createCpuDevices(numRanks);
  int64_t bytes = 0;
  for (int rank = 0; rank < numRanks && bytes < int64_t{1} << 60; ++rank)
    bytes += Executor::getRequiredBytes(executable->getProgram(rank), *devices[rank]);
  requireHostMemory(bytes);

  Kernels kernels = devices.front()->load(executable->getMessage().kernels());
  transports = createThreadTransports(numRanks);
  for (int rank = 0; rank < numRanks; ++rank) {
    Device &device = *devices[rank];
    Memory memory = device.allocate(executable->getProgram(rank).state_bytes(), "the state");
    executors.push_back(std::make_unique<Executor>(*executable, device, *transports[rank],
                                                   std::move(memory), kernels, switches));
  }
  timings.ranks.resize(numRanks);
  stepTimings = timings;
  // Polling would take a core from the ranks, or from the caller between steps.
  rankThreads = std::make_unique<Workers>(numRanks, std::chrono::microseconds(0));
  runOnRanks([&](Executor &executor) {
    for (int i = 0; i < std::ssize(state); ++i)
      if (state[i] != nullptr)
        executor.setState(i, *state[i]);
  });
}

std::unique_ptr<Trainer> Trainer::fromFile(std::shared_ptr<const LoadedExecutable> executable,
                                           std::string_view transport, const std::string &path) {
  SafetensorsFile file(path);
  // Matched here too, so that only errors about the weights name the file.
  withContext(path, [&] {
    matchWeights(executable->getState(), file.getTensors(), UnknownWeights::Ignore);
  });
  return std::make_unique<Trainer>(std::move(executable), transport, file.getTensors(),
                                   UnknownWeights::Ignore);
}

void Trainer::runOnRanks(FunctionRef<void(Executor &)> job) {
  std::atomic_flag hasFailed;
  rankThreads->runOnEach([&](int rank) {
    try {
      Clock::time_point begin = Clock::now();
      std::chrono::nanoseconds blocked = transports[rank]->getBlockedTime();
      job(*executors[rank]);
      timings.ranks[rank].seconds += toSeconds(Clock::now() - begin);
      timings.ranks[rank].blockedSeconds += toSeconds(transports[rank]->getBlockedTime() - blocked);
    } catch (const std::exception &error) {
      // Later errors only echo the abort.
      if (!hasFailed.test_and_set()) {
        transports[rank]->abort(error.what());
        failure = error.what();
      }
    }
  });
  if (hasFailed.test())
    throw Error(failure);
}

void Trainer::requireHealthy() const {
  if (!failure.empty())
    throw Error("the trainer is unusable after an earlier error: " + failure);
}

void Trainer::bindInputs(std::span<const NamedTensor> batch, std::optional<double> learningRate) {
  if (learningRate && !(std::isfinite(*learningRate) && *learningRate >= 0)) {
    std::ostringstream message;
    message << "the learning rate 'lr' is " << *learningRate
            << "; it must be finite and not negative";
    throw Error(message.str());
  }
  std::span<const TensorSpec> specs = executable->getInputs();
  std::ranges::fill(inputs, std::nullopt);
  for (const auto &[name, tensor] : batch) {
    int index = findTensor(specs, name, "input", [](const TensorSpec &spec) {
      return spec.role == proto::Tensor::BATCH;
    });
    if (inputs[index])
      throw Error(std::string("input '") + name + "' is given twice");
    checkTensor(tensor, specs[index].dtype, specs[index].shape, Conversion::Integers, "input",
                name);
    inputs[index] = tensor;
  }
  for (size_t i = 0; i < specs.size(); ++i) {
    if (specs[i].role == proto::Tensor::ARGUMENT) {
      bool isGiven = learningRate && specs[i].getName() == "lr";
      arguments[i] = isGiven ? *learningRate : specs[i].defaultValue;
      inputs[i] = makeTensor(&arguments[i], getHostType(proto::F64), {});
    } else if (!inputs[i]) {
      throw Error("the batch lacks input '" + specs[i].getName() + "'");
    }
  }
}

void Trainer::examineChecks(std::string_view entryName) const {
  for (const std::unique_ptr<Executor> &executor : executors)
    executor->examineChecks(entryName);
}

void Trainer::runEntry(const proto::Entry &entry) {
  runOnRanks([&](Executor &executor) { executor.run(entry.name()); });
  examineChecks(entry.name());
}

const proto::Entry *Trainer::findFollower(const proto::Entry &entry) {
  const proto::Entry *chosen = nullptr;
  for (const proto::Follower &follower : entry.followers()) {
    if (*executors.front()->read(follower.condition()) == std::byte{0})
      continue;
    if (chosen != nullptr) {
      failure = "malformed executable: both '" + chosen->name() + "' and '" + follower.entry() +
                "' are to follow entry '" + entry.name() + "'";
      throw Error(failure);
    }
    chosen = findEntry(executable->getProgram(0), follower.entry());
  }
  return chosen;
}

void Trainer::run(const proto::Entry &entry, Outputs &outputs) {
  runOnRanks([&](Executor &executor) {
    for (int i = 0; i < std::ssize(inputs); ++i)
      if (const std::optional<DLTensor> &input = inputs[i])
        executor.setInput(i, *input);
    executor.run("check");
  });
  examineChecks("check");
  runEntry(entry);
  outputs.clear();
  outputs.merge(entry, *executors.front());
  for (const proto::Entry *next = findFollower(entry); next != nullptr;
       next = findFollower(*next)) {
    runEntry(*next);
    outputs.merge(*next, *executors.front());
  }
}

void Trainer::step(std::span<const NamedTensor> batch, std::optional<double> learningRate,
                   Outputs &outputs) {
  std::scoped_lock lock(mutex);
  requireHealthy();
  const proto::Entry *entry = findEntry(executable->getProgram(0), "train");
  if (entry == nullptr)
    throw Error("the program is compiled for inference only; to train it, set an optimizer in "
                "the strategy");
  Clock::time_point begin = Clock::now();
  std::ranges::fill(timings.ranks, Timings::Rank());
  bindInputs(batch, learningRate);
  run(*entry, outputs);
  timings.wallSeconds = toSeconds(Clock::now() - begin);
  std::swap(timings, stepTimings);
  hasStepped = true;
}

Timings Trainer::getTimings() {
  std::scoped_lock lock(mutex);
  requireHealthy();
  if (!hasStepped)
    throw Error("there are no timings yet; run a step first");
  return stepTimings;
}

void Trainer::evaluate(std::span<const NamedTensor> batch, Outputs &outputs) {
  std::scoped_lock lock(mutex);
  requireHealthy();
  const proto::Entry *entry = findEntry(executable->getProgram(0), "evaluate");
  if (entry == nullptr)
    throw Error("the executable has no entry 'evaluate'");
  bindInputs(batch, std::nullopt);
  run(*entry, outputs);
}

void Trainer::gatherState(int index, std::byte *target) const {
  const TensorSpec &spec = executable->getState()[index];
  Shard whole = Shard::whole(spec.shape);
  std::set<Shard> copied;
  for (int rank = 0; rank < std::ssize(executors); ++rank) {
    const Shard &shard = executors[rank]->getStateShard(index);
    if (shard.getNumElements() > 0 && copied.insert(shard).second)
      copyShard(shard, shard, executors[rank]->read(executable->getProgram(rank).state(index)),
                whole, target, getByteWidth(spec.dtype));
  }
}

void Trainer::copyState(std::string_view name, const DLTensor &target) {
  std::scoped_lock lock(mutex);
  requireHealthy();
  int index = findTensor(executable->getState(), name, "state tensor",
                         [](const TensorSpec &) { return true; });
  const TensorSpec &spec = executable->getState()[index];
  checkTensor(target, spec.dtype, spec.shape, Conversion::None, "the target for", name);
  if (!isDense(target))
    throw Error("the target for '" + std::string(name) + "' is not dense");
  gatherState(index, getData(target));
}

void Trainer::saveWeights(const std::string &path) {
  std::scoped_lock lock(mutex);
  requireHealthy();
  std::vector<int> indices;
  std::vector<NamedTensor> tensors;
  for (int i = 0; i < std::ssize(executable->getState()); ++i) {
    const TensorSpec &spec = executable->getState()[i];
    if (spec.role != proto::Tensor::PARAMETER && spec.role != proto::Tensor::BUFFER)
      continue;
    indices.push_back(i);
    tensors.push_back(
        {spec.getName().c_str(), makeTensor(nullptr, getHostType(spec.dtype), spec.shape)});
  }
  writeSafetensors(path, tensors,
                   [&](size_t index, std::byte *target) { gatherState(indices[index], target); });
}

} // namespace autopar
