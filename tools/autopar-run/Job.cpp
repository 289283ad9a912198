#include "Job.h"

#include "Corpus.h"
#include "HeldOut.h"
#include "OutputFiles.h"
#include "Prefetcher.h"
#include "Resume.h"
#include "Saver.h"
#include "Scalars.h"
#include "Setup.h"
#include "Signals.h"
#include "Trace.h"
#include "autopar/Core/File.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <cmath>

namespace autopar::run {
namespace {

/// The most steps between two checks of the state while the outputs are not finite.
constexpr int64_t longestInspectionGap = 64;

/// A run, as one process sees it. All processes decide alike, from the options or by communicating.
class Job {
public:
  explicit Job(const Options &given);
  int run();

private:
  void requireSameSetup();
  void resume();
  void requireSoundStart();
  void train();
  void step();
  /// Throws Error if the state has diverged.
  void inspect();
  void evaluate();
  void save(bool isInBackground);
  /// Saves what it can after an error, and throws none of its own.
  void rescue();
  /// Does nothing before the last step.
  void saveFinalWeights();
  /// Whether any process has a reason to stop.
  bool agreeToStop();
  bool isDue(std::optional<int64_t> interval) const {
    return status.step == setup.steps || (interval && status.step % *interval == 0);
  }
  void report(const std::string &kind, std::vector<Field> facts, std::vector<Field> scalars = {}) {
    if (reporter)
      reporter->report({kind, status.step, std::move(facts), std::move(scalars)});
  }
  void note(const std::string &message) { report("note", {{"message", message}}); }

  Setup setup;
  const Options &options = setup.options;
  std::unique_ptr<Trainer> trainer;
  World *world = nullptr;
  /// Only process 0 has a reporter.
  std::optional<Reporter> reporter;
  std::optional<Trace> trace;
  Status status;
  std::optional<Saver> saver;
  std::optional<Prefetcher> prefetcher;
  Outputs outputs;
  /// Before this step, an output that is not finite does not lead to an inspection.
  int64_t nextInspection = 0, inspectionGap = 1;
  int stopSignal = 0;
  std::string failure;
};

Job::Job(const Options &given) : setup(given) {
  TrainerOptions trainerOptions;
  trainerOptions.world.transport = options.transport;
  trainerOptions.world.timeoutSeconds = options.timeoutSeconds.value_or(0);
  if (!options.mapping.empty())
    trainerOptions.world.mapping = parseMapping(readFile(options.mapping), options.mapping);
  trainer = options.weights.empty()
                ? std::make_unique<Trainer>(setup.executable, trainerOptions)
                : Trainer::fromFile(setup.executable, trainerOptions, options.weights);
  trainer->withRanks([&](LocalRanks &ranks) { world = &ranks.getWorld(); });
  if (!options.checkpoints.empty() || world->getNumProcesses() > 1)
    status = setup.getFirstStatus();
  saver.emplace(*trainer, *world, options, [this](const Event &event) {
    if (reporter)
      reporter->report(event);
  });
  requireSameSetup();
  world->together("opening the outputs", [&] {
    if (world->getProcess() != 0)
      return;
    prepareOutputs(options);
    reporter.emplace(options.format, options.log, options.logEvery, setup.steps);
  });
  if (const std::string &warning = trainer->getWeightsWarning(); !warning.empty())
    note(warning);
  // A folder such as llm.c's or nanoGPT's holds the held-out file beside the others.
  if (std::string path = findCommonFile(options.data.tokens, options.heldOut.tokens);
      options.data.tokens.size() > 1 && !path.empty())
    note("the held-out file " + quote(path) + " is also among those of --tokens");
}

/// A stale copy of the data on one node would otherwise go unnoticed.
void Job::requireSameSetup() {
  if (world->getNumProcesses() == 1)
    return;
  std::string own = std::to_string(setup.steps) + " steps on " + status.data + ", " + status.order +
                    ", " + status.rates;
  if (setup.heldOut)
    own += ", held out " + setup.heldOut->describe();
  std::vector<std::string> all = world->gather(own, "comparing the data and options");
  for (size_t process = 1; process < all.size(); ++process)
    if (all[process] != all[0])
      throw Error("process 0 has " + all[0] + ", but process " + std::to_string(process) + " has " +
                  all[process] + "; give all the same data and options");
}

void Job::resume() {
  std::optional<Resumed> resumed = resumeRun(*trainer, setup, status);
  if (!resumed)
    return;
  saver->noteResume(resumed->checkpoint, status.step);
  if (reporter)
    reporter->setLastStep(setup.steps);
  report("resume", {{"checkpoint", resumed->checkpoint}});
  for (const std::string &message : resumed->notes)
    note(message);
}

/// Otherwise the run would find out at its first save that it cannot save.
void Job::requireSoundStart() {
  std::string fault = options.onlyEvaluates ? "" : trainer->findDivergence(StateScope::All);
  if (std::optional<int64_t> lastCheckpoint = saver->getLastCheckpoint();
      !fault.empty() && lastCheckpoint)
    throw Error("checkpoint " + std::to_string(*lastCheckpoint) + " in " +
                quote(options.checkpoints) + " has diverged: " + fault +
                "; choose an earlier one with --resume-from");
  if (!fault.empty())
    throw Error("--weights " + quote(options.weights) + " has diverged: " + fault);
}

void Job::step() {
  Clock::time_point begin = Clock::now();
  int64_t number = status.step + 1;
  std::optional<double> rate = setup.rate ? std::optional(setup.rate->at(number)) : std::nullopt;
  Batch batch = prefetcher->take(status.position, /*isLast=*/number == setup.steps);
  auto call = [&] {
    if (options.onlyEvaluates)
      trainer->evaluate(batch, outputs);
    else
      trainer->step(batch, rate, outputs);
  };
  withContext("step " + std::to_string(number),
              [&] { trace ? trace->record(number, call) : call(); });
  status.step = number;
  status.position += setup.data.getBatchSize();
  status.place = setup.data.getPlace(status.position);

  double epochs =
      static_cast<double>(status.position) / static_cast<double>(setup.data.getNumSamples());
  std::vector<Field> facts = {{"epochs", epochs, true}, measureSince(begin)};
  if (rate)
    facts.push_back({"lr", *rate, options.decay == Decay::Constant && options.warmupSteps == 0});
  std::vector<Field> scalars = readScalars(outputs.getTensors());
  bool isSuspect = std::ranges::any_of(scalars, [](const Field &scalar) {
    const double *value = std::get_if<double>(&scalar.value);
    return value != nullptr && !std::isfinite(*value);
  });
  appendExpertLoads(outputs.getTensors(), scalars);
  report("step", std::move(facts), std::move(scalars));
  // A loss may be NaN step after step while its gradients are finite, and a look at all state is
  // slow on a GPU.
  if (isSuspect && number >= nextInspection) {
    inspect();
    nextInspection = number + inspectionGap;
    inspectionGap = std::min(2 * inspectionGap, longestInspectionGap);
  }
}

void Job::inspect() {
  std::string fault = options.onlyEvaluates ? "" : trainer->findDivergence(StateScope::All);
  if (fault.empty())
    return;
  saver->finishOrNote();
  saver->skip(status.step);
  std::optional<int64_t> lastCheckpoint = saver->getLastCheckpoint();
  throw Error("training has diverged by step " + std::to_string(status.step) + ": " + fault +
              "; nothing more is saved" +
              (lastCheckpoint
                   ? ", and the run's last checkpoint is " + std::to_string(*lastCheckpoint) +
                         " in " + quote(options.checkpoints)
                   : ""));
}

void Job::evaluate() {
  Clock::time_point begin = Clock::now();
  if (!setup.heldOut)
    return;
  HeldOutMeans means(*trainer, *setup.heldOut);
  for (int64_t index = 0; index < setup.evaluationSteps; ++index) {
    if (agreeToStop())
      return;
    withContext("held-out batch " + std::to_string(index + 1), [&] { means.addBatch(index); });
  }
  if (!means.getInexactOutput().empty())
    note(quote(means.getInexactOutput()) +
         " is no sum over samples, so the last held-out batch is filled with the first samples, "
         "and counts in proportion");
  report("evaluation", {{"batches", setup.evaluationSteps}, measureSince(begin)}, means.get());
}

void Job::save(bool isInBackground) {
  saver->finish();
  try {
    saver->save(status, isInBackground);
  } catch (const Error &) {
    // If the save was refused because training has diverged, this gives the better message.
    inspect();
    throw;
  }
}

// A refusal, such as of a bad token, comes in all processes and leaves the state intact. After any
// other failure the trainer refuses to save.
void Job::rescue() {
  saver->finishOrNote();
  try {
    save(/*isInBackground=*/false);
  } catch (const Error &) {
    note("the steps since the last checkpoint could not be saved");
  }
}

void Job::saveFinalWeights() {
  if (status.step != setup.steps || options.output.empty())
    return;
  if (int64_t pending = setup.steps % setup.stepsPerUpdate; pending != 0)
    note("the weights lack the gradients of the last " + std::to_string(pending) +
         " steps, since gradient_merge updates every " + std::to_string(setup.stepsPerUpdate));
  trainer->saveWeights(options.output);
}

bool Job::agreeToStop() {
  // Each process sends a byte for its signal, and then the reason why writing failed. With neither
  // it sends nothing, and the gather ends after the exchange of sizes.
  std::string own = static_cast<char>(getStopSignal()) + (reporter ? reporter->getFailure() : "");
  if (own.size() == 1 && own[0] == 0)
    own.clear();
  std::vector<std::string> all = world->gather(own, "agreeing whether to go on");
  failure = all[0].empty() ? "" : all[0].substr(1);
  for (const std::string &vote : all)
    if (!vote.empty())
      stopSignal = std::max<int>(stopSignal, static_cast<unsigned char>(vote[0]));
  return stopSignal != 0 || !failure.empty();
}

void Job::train() {
  int64_t firstStep = status.step;
  // The command that started the run must also be able to finish it.
  if (!options.trace.empty() && options.traceSkip >= setup.steps - firstStep)
    note("there is no trace, since the run has only " + std::to_string(setup.steps - firstStep) +
         " steps left");
  prefetcher.emplace(*trainer, setup.data, options.shuffleSeed);
  if (!prefetcher->getFailure().empty())
    note("batches are not prefetched: " + prefetcher->getFailure());
  bool stops = false;
  while (status.step < setup.steps && !stops) {
    if (!options.trace.empty() && status.step - firstStep == options.traceSkip)
      trace.emplace(*trainer);
    step();
    // A save checks the state itself.
    if (status.step == setup.steps && options.checkpoints.empty())
      inspect();
    // The save comes before the evaluation, which may take long or fail.
    if (isDue(options.checkpointEvery))
      save(options.savesInBackground && status.step < setup.steps);
    else
      saver->finishIfDone();
    saveFinalWeights();
    if (isDue(options.evaluateEvery))
      evaluate();
    stops = agreeToStop();
    if (stops)
      save(/*isInBackground=*/false);
    if (trace &&
        (stops || status.step == setup.steps || trace->getNumSteps() == options.traceSteps)) {
      trace->write(options.trace);
      trace.reset();
    }
  }
  if (firstStep == setup.steps) {
    saveFinalWeights();
    evaluate();
  }
}

int Job::run() {
  if (!options.checkpoints.empty())
    resume();
  requireSoundStart();
  catchStopSignals();
  try {
    train();
  } catch (const Error &) {
    rescue();
    throw;
  }

  if (stopSignal != 0) {
    report("stop", {{"signal", int64_t{stopSignal}}});
    return getExitStatus(stopSignal);
  }
  agreeToStop();
  if (!failure.empty())
    throw Error(failure);
  return 0;
}

} // namespace

int runJob(const Options &options) { return Job(options).run(); }

} // namespace autopar::run
