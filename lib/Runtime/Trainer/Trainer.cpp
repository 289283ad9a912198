#include "autopar/Runtime/Trainer.h"

#include "BatchComparison.h"
#include "Binding.h"
#include "ShapeChoice.h"
#include "autopar/Core/Executable.h"
#include "autopar/Core/Means.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <algorithm>
#include <cmath>
#include <sstream>

namespace autopar {

void Outputs::merge(const proto::Entry &entry, const Executor &executor) {
  for (const proto::Output &output : entry.outputs()) {
    auto &[name, own] = *storage.try_emplace(output.name()).first;
    own.shape.assign(output.shape().begin(), output.shape().end());
    const std::byte *data = executor.readResult(output.buffer());
    own.bytes.assign(data, data + output.buffer().bytes());
    std::vector<NamedTensor> &list = name.starts_with(meanPartPrefix) ? meanParts : tensors;
    auto place = std::ranges::find(list, name.c_str(), &NamedTensor::name);
    (place != list.end() ? *place : list.emplace_back()) = {
        name.c_str(), makeTensor(own.bytes.data(), getHostType(output.dtype()), own.shape)};
  }
}

Trainer::Trainer(Executables executables, const TrainerOptions &options)
    : ranks(std::move(executables), options) {
  sizeForExecutables();
}

void Trainer::sizeForExecutables() {
  comparison = std::make_unique<BatchComparison>(ranks);
  for (int each = 0; each < ranks.getNumShapes(); ++each)
    arguments.resize(std::max(arguments.size(), ranks.getExecutable(each).getInputs().size()));
  inputs.assign(ranks.getExecutors().size(),
                std::vector<std::optional<DLTensor>>(arguments.size()));
  stepTimings.ranks.resize(inputs.size());
}

Trainer::~Trainer() = default;

int Trainer::addExecutable(std::shared_ptr<const LoadedExecutable> executable) {
  int index = 0;
  withRanks([&](LocalRanks &) {
    index = ranks.getNumShapes();
    ranks.add(std::move(executable));
    sizeForExecutables();
  });
  return index;
}

int Trainer::findState(std::string_view name) const {
  return findTensor(ranks.getExecutable().getState(), name, "state tensor",
                    [](const TensorSpec &) { return true; });
}

std::vector<int> Trainer::getRanks() const {
  std::vector<int> numbers;
  for (const std::unique_ptr<Executor> &executor : ranks.getExecutors())
    numbers.push_back(executor->getRank());
  return numbers;
}

const proto::Program &Trainer::getFirstProgram() const {
  return ranks.getExecutable(shape).getProgram(ranks.getExecutors(shape).front()->getRank());
}

void Trainer::withRanks(FunctionRef<void(LocalRanks &)> access) {
  std::scoped_lock lock(mutex);
  ranks.requireHealthy();
  access(ranks);
}

std::unique_ptr<BatchBuffer> Trainer::createBatchBuffer() {
  std::unique_ptr<BatchBuffer> buffer;
  withRanks([&](LocalRanks &) { buffer = std::make_unique<BatchBuffer>(ranks); });
  return buffer;
}

void Trainer::bindRank(int index, const Batch &batch) {
  std::span<const TensorSpec> specs = ranks.getExecutable(shape).getInputs();
  const Executor &executor = *ranks.getExecutors(shape)[index];
  auto getInputShape = [&](int input) -> std::span<const int64_t> {
    return batch.isSharded ? executor.getInputShape(input) : specs[input].shape;
  };
  std::vector<std::optional<DLTensor>> &own = inputs[index];
  if (batch.buffer != nullptr)
    std::ranges::fill(own, std::nullopt);
  else
    bindTensors(specs, getInputShape, getRankTensors(batch, index, inputs.size()), batch.isSharded,
                &ranks.getAdmittingDevice(), own);
  for (size_t i = 0; i < specs.size(); ++i)
    if (specs[i].role == proto::Tensor::ARGUMENT)
      own[i] = makeTensor(&arguments[i], getHostType(proto::F64), {});
}

void Trainer::bindInputs(const Batch &batch, std::optional<double> learningRate) {
  if (learningRate && !(std::isfinite(*learningRate) && *learningRate >= 0)) {
    std::ostringstream message;
    message << "the learning rate 'lr' is " << *learningRate
            << "; it must be finite and not negative";
    throw Error(message.str());
  }
  std::span<const TensorSpec> specs = ranks.getExecutable(shape).getInputs();
  for (size_t i = 0; i < specs.size(); ++i)
    arguments[i] =
        learningRate && specs[i].getName() == "lr" ? *learningRate : specs[i].defaultValue;
  for (const auto &[name, value] : batch.arguments) {
    if (std::isnan(value))
      throw Error("the argument " + quote(name) + " is NaN");
    arguments[findTensor(specs, name, "argument", [](const TensorSpec &spec) {
      return spec.role == proto::Tensor::ARGUMENT;
    })] = value;
  }
  if (!batch.isSharded)
    return bindRank(0, batch);

  // That the shards cannot be dealt to the ranks is no rank's fault.
  getRankTensors(batch, 0, inputs.size());
  for (int index = 0; index < std::ssize(inputs); ++index)
    withContext("rank " + std::to_string(ranks.getExecutors(shape)[index]->getRank()),
                [&] { bindRank(index, batch); });
}

void Trainer::examineChecks(std::string_view entryName) const {
  for (const std::unique_ptr<Executor> &executor : ranks.getExecutors(shape))
    executor->examineChecks(entryName);
}

bool Trainer::hasChecks(std::string_view entryName) const {
  return std::ranges::any_of(ranks.getExecutable(shape).getMessage().programs(),
                             [&](const proto::Program &program) {
                               const proto::Entry *entry = findEntry(program, entryName);
                               return entry != nullptr && entry->checks_size() > 0;
                             });
}

const proto::Entry *Trainer::findFollower(const proto::Entry &entry) {
  const proto::Entry *chosen = nullptr;
  for (const proto::Follower &follower : entry.followers()) {
    if (*ranks.getExecutors(shape).front()->readResult(follower.condition()) == std::byte{0})
      continue;
    if (chosen != nullptr)
      ranks.fail("malformed executable: both '" + chosen->name() + "' and '" + follower.entry() +
                 "' are to follow entry '" + entry.name() + "'");
    chosen = findEntry(getFirstProgram(), follower.entry());
  }
  return chosen;
}

void Trainer::runEntry(const std::string &name, Interrupt *interrupt) {
  ranks.run([&](int, Executor &executor) { executor.run(name, interrupt); }, shape);
  if (interrupt == nullptr || interrupt->hold())
    return;
  for (const std::unique_ptr<Executor> &executor : ranks.getExecutors(shape))
    executor->undo(name);
  throw Interrupted();
}

uint64_t Trainer::acceptBatch(std::string_view entryName, const Batch &batch,
                              std::optional<double> learningRate) {
  if (batch.buffer != nullptr)
    shape = batch.buffer->requireFilled(ranks, batch.executable);
  if (shape < 0 || shape >= ranks.getNumShapes())
    throw Error("the trainer has no executable " + std::to_string(shape));
  if (findEntry(getFirstProgram(), entryName) == nullptr)
    throw Error(entryName == "train" ? "the program is compiled for inference only; to train it, "
                                       "set an optimizer in the strategy"
                                     : "the executable has no entry " + quote(entryName));
  bindInputs(batch, learningRate);
  ranks.run(
      [&](int index, Executor &executor) {
        if (batch.buffer != nullptr)
          batch.buffer->read(index, executor);
        const std::vector<std::optional<DLTensor>> &own = inputs[batch.isSharded ? index : 0];
        for (int i = 0; i < std::ssize(own); ++i)
          if (const std::optional<DLTensor> &input = own[i])
            executor.setInput(i, *input, batch.isSharded);
        executor.run("check");
        // Another process may still refuse the batch, after which the caller's tensors are gone.
        if (ranks.getWorld().getNumProcesses() > 1 &&
            (batch.buffer != nullptr ||
             !std::ranges::all_of(batch.tensors, isOnHost, &NamedTensor::tensor)))
          executor.getDevice().finish();
      },
      shape);
  examineChecks("check");
  BatchComparison::Call call = {shape, entryName == "train", batch.isSharded, inputs};
  if (batch.buffer != nullptr)
    call.checksums = batch.buffer->checksums;
  return comparison->record(call);
}

void Trainer::run(std::string_view entryName, Batch batch, std::optional<double> learningRate,
                  Outputs &outputs) {
  std::unique_lock<std::mutex> bufferLock;
  if (batch.buffer != nullptr) {
    bufferLock = std::unique_lock(batch.buffer->mutex);
    batch.tensors = {};
    batch.isSharded = batch.buffer->isSharded;
  }
  // A named executable is compared along with the batch, which saves an exchange.
  shape = batch.executable ? *batch.executable : chooseShape(ranks, batch, [&](int each) {
    return batch.buffer != nullptr ? each == batch.buffer->requireFilled(ranks, std::nullopt)
                                   : takesBatch(ranks, each, batch);
  });
  bool isStale = false;
  bool areAlike = ranks.getWorld().agree(checkingTheBatch, [&] {
    uint64_t checksum = acceptBatch(entryName, batch, learningRate);
    // A weight may have been set on some ranks only, but all must make its copy together.
    isStale = std::ranges::any_of(ranks.getExecutors(shape), &Executor::hasStaleCopies);
    return checksum + isStale;
  });
  comparison->compare(areAlike);
  if ((!areAlike && !ranks.getWorld().agree(checkingTheBatch, [&] { return isStale; })) || isStale)
    for (const std::unique_ptr<Executor> &executor : ranks.getExecutors(shape))
      executor->markCopiesStale();

  // Processes have no rendezvous at which to agree on dropping a step, and a GPU runs a step
  // without pause.
  bool canDrop = ranks.getWorld().getNumProcesses() == 1 && !ranks.hasGpu();
  auto release = [](Interrupt *held) { held->release(); };
  std::unique_ptr<Interrupt, decltype(release)> interrupt(canDrop ? Interrupt::getCurrent()
                                                                  : nullptr);
  for (const proto::Entry *entry = findEntry(getFirstProgram(), entryName); entry != nullptr;
       entry = findFollower(*entry)) {
    runEntry(entry->name(), interrupt.get());
    // A check may belong to one stage alone, whereas conditions are alike on all ranks.
    if (hasChecks(entry->name()))
      ranks.getWorld().together("checking indices", [&] { examineChecks(entry->name()); });
    if (entry->name() == entryName)
      outputs.clear();
    outputs.merge(*entry, *ranks.getExecutors(shape).front());
  }
}

void Trainer::step(const Batch &batch, std::optional<double> learningRate, Outputs &outputs) {
  withRanks([&](LocalRanks &) {
    auto begin = std::chrono::steady_clock::now();
    ranks.resetTimings();
    run("train", batch, learningRate, outputs);
    stepTimings.wallSeconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - begin).count();
    std::ranges::copy(ranks.getTimings(), stepTimings.ranks.begin());
    hasStepped = true;
  });
}

void Trainer::refuseBatch(const std::string &reason) {
  withRanks([&](LocalRanks &) {
    ranks.getWorld().together(checkingTheBatch, [&] { throw Error(reason); });
  });
}

Timings Trainer::getTimings() {
  std::scoped_lock lock(mutex);
  ranks.requireHealthy();
  if (!hasStepped)
    throw Error("there are no timings yet; run a step first");
  return stepTimings;
}

void Trainer::evaluate(const Batch &batch, Outputs &outputs) {
  withRanks([&](LocalRanks &) { run("evaluate", batch, std::nullopt, outputs); });
}

void Trainer::copyState(std::string_view name, const DLTensor &target) {
  withRanks([&](LocalRanks &) {
    std::span<const TensorSpec> state = ranks.getExecutable().getState();
    int index = 0;
    ranks.getWorld().together("copying the state", [&] {
      index = findState(name);
      checkTensor(target, state[index].dtype, state[index].shape, Conversion::None,
                  "the target for", name);
      if (!isDense(target))
        throw Error("the target for '" + std::string(name) + "' is not dense");
    });
    ranks.gatherState(index, getData(target));
  });
}

} // namespace autopar
