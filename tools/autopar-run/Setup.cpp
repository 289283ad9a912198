#include "Setup.h"

#include "Json.h"
#include "autopar/Core/Executable.h"
#include "autopar/Core/File.h"
#include "autopar/Support/Error.h"

namespace autopar::run {

static std::optional<LearningRate> chooseRate(const Options &options,
                                              const LoadedExecutable &executable, int64_t steps) {
  std::span<const TensorSpec> inputs = executable.getInputs();
  auto input = std::ranges::find_if(inputs, [](const TensorSpec &spec) {
    return spec.role == proto::Tensor::ARGUMENT && spec.getName() == "lr";
  });
  if (input == inputs.end()) {
    if (options.peakRate || options.warmupSteps > 0 || options.decay != Decay::Constant)
      throw Error("--lr, --warmup and --lr-decay have no meaning for a program without a learning "
                  "rate; set an optimizer in the strategy");
    return std::nullopt;
  }
  LearningRate rate{options.peakRate.value_or(input->defaultValue), options.floorRate,
                    options.decay, options.warmupSteps, steps};
  if (rate.floor > rate.peak)
    throw Error("--min-lr is above the learning rate, " + printJson(rate.peak));
  if (rate.decay != Decay::Constant && rate.warmupSteps >= steps)
    throw Error("--warmup leaves none of the " + std::to_string(steps) + " steps for --lr-decay");
  return rate;
}

Setup::Setup(Options given)
    : options(std::move(given)),
      executable(std::make_shared<LoadedExecutable>(
          parseExecutable(readFile(options.executable), options.executable), options.executable)),
      data(openDataset(options.data, executable->getInputs())) {
  fitToLauncher(options, isForGpu(executable->getMessage()), executable->getMesh().getNumRanks());
  setSteps(options.steps.value_or(data.getNumBatches()));
  if (!options.trace.empty() && options.traceSkip >= steps)
    throw Error("--trace would be empty: the run has " + std::to_string(steps) +
                " steps, and --trace-skip is " + std::to_string(options.traceSkip));
  stepsPerUpdate =
      std::max<int64_t>(executable->getMessage().strategy().gradient_merge().k_steps(), 1);
  if (!options.heldOut.isGiven())
    return;
  heldOut.emplace(openDataset(options.heldOut, executable->getInputs()));
  // The last batch may be short.
  int64_t batches = (heldOut->getNumSamples() - 1) / heldOut->getBatchSize() + 1;
  evaluationSteps = options.evaluationSteps.value_or(batches);
  if (evaluationSteps > batches)
    throw Error("--eval-steps is " + std::to_string(evaluationSteps) +
                ", but the held-out data has " + std::to_string(batches) + " batches");
}

void Setup::setSteps(int64_t count) {
  if (count > (int64_t{1} << 61) / data.getBatchSize())
    throw Error("--steps is too large to count its samples");
  steps = count;
  if (!options.onlyEvaluates)
    rate = chooseRate(options, *executable, steps);
}

Status Setup::getFirstStatus() const {
  return {.data = data.describe(),
          .order = options.shuffleSeed ? "--shuffle " + std::to_string(*options.shuffleSeed)
                                       : "no --shuffle",
          .rates = describeRates(),
          .batchSize = data.getBatchSize(),
          .sampleLength = data.getSampleLength(),
          .epochSteps = data.getNumBatches()};
}

std::string Setup::describeRates() const {
  if (!rate)
    return "";
  std::string text = "--lr " + printJson(rate->peak);
  if (rate->warmupSteps > 0)
    text += " --warmup " + std::to_string(rate->warmupSteps);
  if (rate->decay != Decay::Constant)
    text += std::string(" --lr-decay ") + (rate->decay == Decay::Linear ? "linear" : "cosine") +
            " --min-lr " + printJson(rate->floor) + " --steps " + std::to_string(steps);
  return text;
}

} // namespace autopar::run
