#include "Support.h"
#include "autopar/Core/Executable.h"
#include "autopar/Core/File.h"
#include "autopar/Executable/Report.h"
#include "autopar/Runtime/Trainer.h"
#include "autopar/Support/Interrupt.h"

using namespace autopar;
using namespace autopar::capi;

static_assert(AUTOPAR_ROLE_BATCH == int{proto::Tensor::BATCH} &&
              AUTOPAR_ROLE_ARGUMENT == int{proto::Tensor::ARGUMENT} &&
              AUTOPAR_ROLE_PARAMETER == int{proto::Tensor::PARAMETER} &&
              AUTOPAR_ROLE_BUFFER == int{proto::Tensor::BUFFER} &&
              AUTOPAR_ROLE_CONSTANT == int{proto::Tensor::CONSTANT} &&
              AUTOPAR_ROLE_OPTIMIZER == int{proto::Tensor::OPTIMIZER} &&
              AUTOPAR_ROLE_COUNTER == int{proto::Tensor::COUNTER});

namespace {

/// Tensors as C sees them. It points into the specs.
struct TensorList {
  explicit TensorList(std::span<const TensorSpec> specs) {
    names.reserve(specs.size());
    for (const TensorSpec &spec : specs) {
      std::vector<const char *> &own = names.emplace_back();
      for (const std::string &name : spec.names)
        own.push_back(name.c_str());
      infos.push_back({own.data(), own.size(), static_cast<AutoparRole>(spec.role),
                       getHostType(spec.dtype), spec.shape.data(), spec.shape.size()});
    }
  }

  std::vector<std::vector<const char *>> names;
  std::vector<AutoparTensorInfo> infos;
};

thread_local std::string lastError;

AutoparStatus report(AutoparStatus status, const char *message) noexcept {
  try {
    lastError = message;
  } catch (const std::bad_alloc &) {
    lastError.clear();
  }
  return status;
}

std::span<const NamedTensor> getTensors(const NamedTensor *tensors, size_t count) {
  std::span<const NamedTensor> list(count == 0 ? tensors : require(tensors, "the list of tensors"),
                                    count);
  for (const NamedTensor &tensor : list)
    require(tensor.name, "a tensor's name");
  return list;
}

TrainerOptions getOptions(const AutoparOptions *options) {
  return options != nullptr ? options->options : TrainerOptions();
}

std::optional<double> getRate(const double *rate) {
  return rate != nullptr ? std::optional(*rate) : std::nullopt;
}

} // namespace

AutoparStatus capi::guard(FunctionRef<void()> body) noexcept {
  try {
    body();
    return AUTOPAR_OK;
  } catch (const Error &error) {
    return report(AUTOPAR_ERROR, error.what());
  } catch (const Interrupted &error) {
    return report(AUTOPAR_INTERRUPTED, error.what());
  } catch (const std::bad_alloc &) {
    return report(AUTOPAR_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception &error) {
    return report(AUTOPAR_INTERNAL_ERROR, error.what());
  } catch (...) {
    return report(AUTOPAR_INTERNAL_ERROR, "unknown exception");
  }
}

struct AutoparExecutable {
  AutoparExecutable(std::string_view bytes, std::string_view origin)
      : loaded(std::make_shared<LoadedExecutable>(parseExecutable(bytes, origin), origin)),
        state(loaded->getState()), inputs(loaded->getInputs()),
        report(printReport(loaded->getMessage())) {}

  std::shared_ptr<const LoadedExecutable> loaded;
  TensorList state, inputs;
  std::string report;
};

struct AutoparBatchBuffer {
  std::unique_ptr<BatchBuffer> buffer;
};

struct AutoparOutputs {
  Outputs outputs;
};

const char *autoparLastError() { return lastError.c_str(); }

AutoparStatus autoparExecutableParse(const void *bytes, size_t size, const char *origin,
                                     AutoparExecutable **executable) {
  return createObject(executable, "the executable", [&] {
    return new AutoparExecutable({static_cast<const char *>(require(bytes, "the data")), size},
                                 origin != nullptr ? origin : "executable");
  });
}

AutoparStatus autoparExecutableRead(const char *path, AutoparExecutable **executable) {
  return createObject(executable, "the executable", [&] {
    std::string bytes = readFile(require(path, "the path"));
    return new AutoparExecutable(bytes, path);
  });
}

void autoparExecutableDestroy(AutoparExecutable *executable) { delete executable; }

int autoparExecutableNumRanks(const AutoparExecutable *executable) {
  return executable != nullptr ? executable->loaded->getMesh().getNumRanks() : 0;
}

const char *autoparExecutableReport(const AutoparExecutable *executable) {
  return executable != nullptr ? executable->report.c_str() : "";
}

const AutoparTensorInfo *autoparExecutableState(const AutoparExecutable *executable,
                                                size_t *count) {
  using List = std::span<const AutoparTensorInfo>;
  return expose(executable != nullptr ? List(executable->state.infos) : List(), count);
}

const AutoparTensorInfo *autoparExecutableInputs(const AutoparExecutable *executable,
                                                 size_t *count) {
  using List = std::span<const AutoparTensorInfo>;
  return expose(executable != nullptr ? List(executable->inputs.infos) : List(), count);
}

int autoparExecutableHasOutput(const AutoparExecutable *executable, const char *name) {
  if (executable == nullptr || name == nullptr)
    return 0;
  for (const proto::Entry &entry : executable->loaded->getProgram(0).entries())
    for (const proto::Output &output : entry.outputs())
      if (output.name() == name)
        return 1;
  return 0;
}

AutoparStatus autoparExecutableInputShard(const AutoparExecutable *executable, size_t input,
                                          int rank, size_t dimension, AutoparInterval *intervals,
                                          size_t capacity, size_t *count) {
  return guard([&] {
    const LoadedExecutable &loaded = *require(executable, "the executable")->loaded;
    if (input >= loaded.getInputs().size())
      throw Error("the executable has no input " + std::to_string(input));
    const TensorSpec &spec = loaded.getInputs()[input];
    if (rank < 0 || rank >= loaded.getMesh().getNumRanks())
      throw Error("the executable has no rank " + std::to_string(rank));
    if (dimension >= spec.shape.size())
      throw Error("input '" + spec.getName() + "' has no dimension " + std::to_string(dimension));
    std::vector<Interval> found = getShard(spec.layout, loaded.getMesh(), rank).dims[dimension];
    *require(count, "the count") = found.size();
    if (intervals == nullptr)
      return;
    AutoparInterval *next = requireRoom(intervals, capacity, found.size());
    for (const Interval &interval : found)
      *next++ = {interval.begin, interval.end};
  });
}

AutoparStatus autoparOutputsCreate(AutoparOutputs **outputs) {
  return createObject(outputs, "the outputs", [&] { return new AutoparOutputs(); });
}

void autoparOutputsDestroy(AutoparOutputs *outputs) { delete outputs; }

const AutoparNamedTensor *autoparOutputsTensors(const AutoparOutputs *outputs, size_t *count) {
  return expose(outputs != nullptr ? outputs->outputs.getTensors() : std::span<const NamedTensor>(),
                count);
}

static Executables getExecutables(const AutoparExecutable *const *executables, size_t count) {
  Executables list;
  for (size_t i = 0; i < count; ++i)
    list.push_back(
        require(require(executables, "the list of executables")[i], "the executable")->loaded);
  return list;
}

AutoparStatus autoparTrainerCreateForShapes(const AutoparExecutable *const *executables,
                                            size_t numExecutables, const AutoparOptions *options,
                                            const AutoparNamedTensor *weights, size_t numWeights,
                                            AutoparTrainer **trainer) {
  return createObject(trainer, "the trainer", [&] {
    return new AutoparTrainer(
        std::make_unique<Trainer>(getExecutables(executables, numExecutables), getOptions(options),
                                  getTensors(weights, numWeights), UnknownWeights::Refuse));
  });
}

AutoparStatus autoparTrainerCreateForShapesFromFile(const AutoparExecutable *const *executables,
                                                    size_t numExecutables,
                                                    const AutoparOptions *options,
                                                    const char *weightsPath,
                                                    AutoparTrainer **trainer) {
  return createObject(trainer, "the trainer", [&] {
    return new AutoparTrainer(Trainer::fromFile(getExecutables(executables, numExecutables),
                                                getOptions(options),
                                                require(weightsPath, "the path")));
  });
}

AutoparStatus autoparTrainerCreate(const AutoparExecutable *executable,
                                   const AutoparOptions *options, const AutoparNamedTensor *weights,
                                   size_t numWeights, AutoparTrainer **trainer) {
  return autoparTrainerCreateForShapes(&executable, 1, options, weights, numWeights, trainer);
}

AutoparStatus autoparTrainerCreateFromFile(const AutoparExecutable *executable,
                                           const AutoparOptions *options, const char *weightsPath,
                                           AutoparTrainer **trainer) {
  return autoparTrainerCreateForShapesFromFile(&executable, 1, options, weightsPath, trainer);
}

AutoparStatus autoparTrainerCreateEmpty(const AutoparExecutable *const *executables,
                                        size_t numExecutables, const AutoparOptions *options,
                                        AutoparTrainer **trainer) {
  return createObject(trainer, "the trainer", [&] {
    return new AutoparTrainer(std::make_unique<Trainer>(getExecutables(executables, numExecutables),
                                                        getOptions(options)));
  });
}

AutoparStatus autoparTrainerAddExecutable(AutoparTrainer *trainer,
                                          const AutoparExecutable *executable, int *index) {
  return guard([&] {
    int &result = *require(index, "the index");
    result = require(trainer, "the trainer")
                 ->trainer->addExecutable(require(executable, "the executable")->loaded);
  });
}

AutoparStatus autoparTrainerHoldsState(AutoparTrainer *trainer, const char *name, int *holds) {
  return guard([&] {
    Trainer &self = *require(trainer, "the trainer")->trainer;
    *require(holds, "the result") = self.holdsState(require(name, "the name")) ? 1 : 0;
  });
}

AutoparStatus autoparTrainerSetState(AutoparTrainer *trainer, const char *name,
                                     const DLTensor *tensor) {
  return guard([&] {
    Trainer &self = *require(trainer, "the trainer")->trainer;
    self.setState(require(name, "the name"), *require(tensor, "the tensor"));
  });
}

AutoparStatus autoparTrainerAcceptState(AutoparTrainer *trainer) {
  return guard([&] { require(trainer, "the trainer")->trainer->acceptState(); });
}

const int *autoparTrainerRanks(const AutoparTrainer *trainer, size_t *count) {
  return expose(trainer != nullptr ? std::span<const int>(trainer->ranks) : std::span<const int>(),
                count);
}

void autoparTrainerDestroy(AutoparTrainer *trainer) { delete trainer; }

AutoparStatus autoparTrainerStep(AutoparTrainer *trainer, const AutoparNamedTensor *batch,
                                 size_t numInputs, const double *learningRate,
                                 AutoparOutputs *outputs) {
  return guard([&] {
    Trainer &self = *require(trainer, "the trainer")->trainer;
    self.step(getTensors(batch, numInputs), getRate(learningRate),
              require(outputs, "the outputs")->outputs);
  });
}

AutoparStatus autoparTrainerEvaluate(AutoparTrainer *trainer, const AutoparNamedTensor *batch,
                                     size_t numInputs, AutoparOutputs *outputs) {
  return guard([&] {
    Trainer &self = *require(trainer, "the trainer")->trainer;
    self.evaluate(getTensors(batch, numInputs), require(outputs, "the outputs")->outputs);
  });
}

AutoparStatus autoparTrainerStepOnShards(AutoparTrainer *trainer, const AutoparNamedTensor *shards,
                                         size_t numShards, const double *learningRate,
                                         AutoparOutputs *outputs) {
  return guard([&] {
    Trainer &self = *require(trainer, "the trainer")->trainer;
    self.step(Batch::ofShards(getTensors(shards, numShards)), getRate(learningRate),
              require(outputs, "the outputs")->outputs);
  });
}

AutoparStatus autoparTrainerEvaluateOnShards(AutoparTrainer *trainer,
                                             const AutoparNamedTensor *shards, size_t numShards,
                                             AutoparOutputs *outputs) {
  return guard([&] {
    Trainer &self = *require(trainer, "the trainer")->trainer;
    self.evaluate(Batch::ofShards(getTensors(shards, numShards)),
                  require(outputs, "the outputs")->outputs);
  });
}

static Batch getBatch(const NamedTensor *tensors, size_t count, int isSharded, int executable) {
  Batch batch(getTensors(tensors, count));
  batch.isSharded = isSharded != 0;
  if (executable != -1)
    batch.executable = executable;
  return batch;
}

static void runCall(AutoparTrainer *trainer, const AutoparCall &call, BatchBuffer *buffer,
                    AutoparOutputs *outputs) {
  Trainer &self = *require(trainer, "the trainer")->trainer;
  Outputs &results = require(outputs, "the outputs")->outputs;
  Batch batch = getBatch(call.tensors, call.numTensors, call.isSharded, call.executable);
  batch.buffer = buffer;
  if (call.numArguments > 0)
    batch.arguments = {require(call.arguments, "the list of arguments"), call.numArguments};
  for (const AutoparArgument &argument : batch.arguments)
    require(argument.name, "an argument's name");
  if (call.trains != 0)
    self.step(batch, getRate(call.learningRate), results);
  else
    self.evaluate(batch, results);
}

AutoparStatus autoparTrainerRun(AutoparTrainer *trainer, const AutoparCall *call,
                                AutoparOutputs *outputs) {
  return guard([&] { runCall(trainer, *require(call, "the call"), nullptr, outputs); });
}

AutoparStatus autoparBatchBufferCreate(AutoparTrainer *trainer, AutoparBatchBuffer **buffer) {
  return createObject(buffer, "the buffer", [&] {
    return new AutoparBatchBuffer{require(trainer, "the trainer")->trainer->createBatchBuffer()};
  });
}

void autoparBatchBufferDestroy(AutoparBatchBuffer *buffer) { delete buffer; }

AutoparStatus autoparBatchBufferFill(AutoparBatchBuffer *buffer, const AutoparNamedTensor *tensors,
                                     size_t numTensors, int isSharded, int executable) {
  return guard([&] {
    BatchBuffer &self = *require(buffer, "the buffer")->buffer;
    self.clear();
    self.fill(getBatch(tensors, numTensors, isSharded, executable));
  });
}

AutoparStatus autoparTrainerRunBuffer(AutoparTrainer *trainer, const AutoparCall *call,
                                      AutoparBatchBuffer *buffer, AutoparOutputs *outputs) {
  return guard([&] {
    if (require(call, "the call")->numTensors > 0 || call->isSharded != 0)
      throw Error("a call on a batch buffer takes neither tensors nor isSharded; give them to "
                  "autoparBatchBufferFill");
    runCall(trainer, *call, require(buffer, "the buffer")->buffer.get(), outputs);
  });
}

AutoparStatus autoparTrainerRefuseBatch(AutoparTrainer *trainer, const char *reason) {
  return guard([&] {
    require(trainer, "the trainer")->trainer->refuseBatch(require(reason, "the reason"));
  });
}

AutoparStatus autoparTrainerCopyState(AutoparTrainer *trainer, const char *name,
                                      const DLTensor *target) {
  return guard([&] {
    Trainer &self = *require(trainer, "the trainer")->trainer;
    self.copyState(require(name, "the name"), *require(target, "the target"));
  });
}

AutoparStatus autoparTrainerTimings(AutoparTrainer *trainer, double *wallSeconds,
                                    AutoparRankTiming *ranks, size_t capacity) {
  return guard([&] {
    Timings timings = require(trainer, "the trainer")->trainer->getTimings();
    AutoparRankTiming *next = requireRoom(ranks, capacity, timings.ranks.size());
    *require(wallSeconds, "the wall time") = timings.wallSeconds;
    for (const Timings::Rank &rank : timings.ranks)
      *next++ = {rank.seconds, rank.blockedSeconds};
  });
}
