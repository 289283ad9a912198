#include "Session.h"

#include "autopar/Passes/Passes.h"
#include "autopar/Planner/ModelWork.h"
#include "autopar/Strategy/Strategy.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Interrupt.h"
#include "autopar/Support/Limits.h"
#include "autopar/Target/Executable/Writer.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassInstrumentation.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/SourceMgr.h"

namespace autopar {
namespace {

/// Fails the next pass once the thread that made it is interrupted. No exception may cross MLIR.
class StopWhenInterrupted final : public PassInstrumentation {
  void runBeforePass(Pass *pass, Operation *) override {
    if (interrupt != nullptr && interrupt->isDue())
      signalPassFailure(pass);
  }

  const Interrupt *interrupt = Interrupt::getCurrent();
};

/// Counts the model's work once its ops are primitives, before a strategy adds to them.
class CountModelWork final : public PassInstrumentation {
public:
  explicit CountModelWork(ModelWork &work) : work(work) {}

  void runAfterPass(Pass *pass, Operation *op) override {
    if (pass->getTypeID() == decompose)
      work = findModelWork(cast<ModuleOp>(op));
  }

private:
  ModelWork &work;
  TypeID decompose = createDecomposePass()->getTypeID();
};

/// A large program gets few trials, and each takes much memory.
int countPlanningThreads(ModuleOp module) {
  constexpr int64_t mostOps = 30'000;
  int64_t numOps = 0;
  module.walk([&](Operation *) { ++numOps; });
  auto cores = static_cast<int>(llvm::hardware_concurrency().compute_thread_count());
  return numOps > mostOps ? 1 : std::min(cores, 4);
}

} // namespace

Session::Session(const Source &program)
    : handler(&context, [&](Diagnostic &diagnostic) { record(diagnostic); }) {
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  // Bytecode loads no dialect for an attribute's name, and only a loaded one verifies it.
  context.loadAllAvailableDialects();
  context.printOpOnDiagnostic(false);
  checkProgramDepth(program.bytes, program.name);
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(
      program.isTerminated ? llvm::MemoryBuffer::getMemBuffer(program.bytes, program.name)
                           : llvm::MemoryBuffer::getMemBufferCopy(program.bytes, program.name),
      llvm::SMLoc());
  module = parseSourceFile<ModuleOp>(sources, &context);
  check(success(module.get() != nullptr));
}

void Session::check(LogicalResult result) const {
  checkInterrupt();
  if (failed(result))
    throw Error(StringRef(messages).rtrim().str());
}

OwningOpRef<ModuleOp> Session::copyFor(const proto::Strategy &strategy) {
  warnings.clear();
  messages.clear();
  OwningOpRef<ModuleOp> copy = module->clone();
  dist::setStrategy(*copy, strategy);
  return copy;
}

/// For each entry that follows a step's first one, the share of the steps in which it runs.
static std::map<std::string, double> findShares(ModuleOp module) {
  std::map<std::string, double> shares;
  for (ap::EntryOp entry : (*module.getOps<dist::ProgramOp>().begin()).getOps<ap::EntryOp>()) {
    auto own = shares.find(entry.getLabel().str());
    double share = own == shares.end() ? 1 : own->second;
    for (ap::ThenOp then : entry.getOps<ap::ThenOp>())
      shares[then.getLabel().str()] += share * then.getShare();
  }
  return shares;
}

/// Tiny steps, whose times are mostly fixed costs, get no warning.
static void warnOfWaiting(const StepTime::Imbalance &imbalance, proto::Report &report) {
  constexpr double leastRatio = 2, leastSeconds = 0.01;
  auto [slow, fast, slowSeconds, fastSeconds] = imbalance;
  if (slowSeconds > std::max(leastRatio * fastSeconds, fastSeconds + leastSeconds))
    report.add_warnings(llvm::formatv(
        "rank {0} is predicted to compute for {1} a step, and rank {2}, which waits for it, for "
        "{3}: give rank {0} less in 'shares', or if it has only one row, leave its device out",
        slow, printSeconds(slowSeconds), fast, printSeconds(fastSeconds)));
}

/// Predicts the step's time, which it adds to the report, and reads the report's figures.
static void assess(Lowered &lowered, const ModelWork &work,
                   const std::map<std::string, double> &shares) {
  Outcome &outcome = lowered.outcome;
  Cluster cluster = findCluster(outcome.strategy);
  CostModel cost(cluster, outcome.strategy);
  outcome.time = predictStep(lowered.executable, cost, shares);

  proto::Report &report = *lowered.executable.mutable_report();
  report.set_predicted_step_seconds(outcome.time.seconds);
  warnOfWaiting(outcome.time.imbalance, report);
  report.set_model_flops(work.flops);
  // A program that does nothing takes no time.
  double stepsPerSecond = outcome.time.seconds > 0 ? 1 / outcome.time.seconds : 0;
  report.set_samples_per_second(static_cast<double>(work.samples) * stepsPerSecond);
  report.set_mfu(work.flops * stepsPerSecond /
                 cost.getPeakFlops(work.dtype, outcome.strategy.tf32()));
  for (auto [program, written] :
       llvm::zip_equal(report.programs(), lowered.executable.programs())) {
    lowered.flops = std::max(lowered.flops, program.flops());
    outcome.peakBytes = std::max(outcome.peakBytes, program.peak_bytes());
    int64_t deviceBytes = INT64_MAX;
    for (int rank : cost.pickOneOfEachKind(written.ranks()))
      deviceBytes = std::min(deviceBytes, cost.onRank(rank).getMemoryBytes());
    outcome.memory.push_back({program.peak_bytes(), program.parameter_bytes(),
                              program.optimizer_bytes(), program.activation_bytes(), deviceBytes});
  }
}

Lowered Session::runPasses(const proto::Strategy &strategy, const LowerOptions &options) {
  OwningOpRef<ModuleOp> copy = copyFor(strategy);
  PassManager global(&context), local(&context);
  for (PassManager *passes : {&global, &local}) {
    passes->enableVerifier(false);
    passes->addInstrumentation(std::make_unique<StopWhenInterrupted>());
  }
  ModelWork work;
  global.addInstrumentation(std::make_unique<CountModelWork>(work));
  buildGlobalPipeline(global);
  local.addPass(createPartitionPass());
  buildExecPipeline(local, options.explains);
  check(global.run(*copy));
  if (options.beforePartition)
    options.beforePartition(*copy);
  check(local.run(*copy));

  Lowered lowered;
  lowered.outcome.strategy = dist::getStrategy(*copy);
  lowered.executable =
      writeExecutable(*copy, {warnings, options.compilesKernels, options.explains});
  assess(lowered, work, findShares(*copy));
  return lowered;
}

proto::Strategy Session::findStrategy(const std::optional<proto::Strategy> &strategy) const {
  return strategy ? *strategy : dist::getStrategy(module.get());
}

Plan Session::settle(const std::optional<proto::Strategy> &strategy) {
  proto::Strategy given = findStrategy(strategy);
  if (!given.has_auto_()) {
    choose(given, std::nullopt);
    return {{given}};
  }
  if (given.mesh().empty() && module.get()->hasAttr(dist::meshName)) {
    given.set_mesh(dist::Layouts(*module).getMesh().str());
    completeStrategy(given);
  }
  proto::Strategy serial;
  if (given.has_optimizer())
    *serial.mutable_optimizer() = given.optimizer();
  if (given.has_amp())
    *serial.mutable_amp() = given.amp();
  completeStrategy(serial);
  OwningOpRef<ModuleOp> factorized = copyFor(serial);
  PassManager passes(&context);
  passes.enableVerifier(false);
  buildFrontPipeline(passes);
  check(passes.run(*factorized));
  std::optional<int64_t> limit;
  if (given.auto_().has_memory_limit())
    limit = given.auto_().memory_limit();
  // Each further thread has a copy of the program in a context of its own.
  int numThreads = countPlanningThreads(*module);
  std::string text = numThreads > 1 ? print() : "";
  std::vector<std::unique_ptr<Session>> copies(numThreads);
  std::vector<Forms> forms(numThreads);
  auto compile = [&](const proto::Strategy &trial, int thread) {
    if (thread > 0 && !copies[thread])
      copies[thread] = std::make_unique<Session>(Source{text, "the program", true});
    return (thread > 0 ? *copies[thread] : *this).tryPlan(trial, limit, forms[thread]);
  };
  return searchPlan(*factorized, given, compile, numThreads);
}

std::string Session::print() const {
  std::string text;
  llvm::raw_string_ostream stream(text);
  AsmState state(module.get(), OpPrintingFlags().enableDebugInfo().assumeVerified());
  module.get()->print(stream, state);
  return text;
}

std::string Session::format(Diagnostic &diagnostic) const {
  // Line 0 stands for the program as a whole.
  std::string place = describe(Site(diagnostic.getLocation()));
  bool hasPlace = !place.empty() && !place.ends_with(":0") &&
                  (!module || diagnostic.getLocation() != module.get().getLoc());
  std::string text = (hasPlace ? place + ": " : "") + diagnostic.str();
  for (Diagnostic &note : diagnostic.getNotes())
    text += "\nnote: " + format(note);
  return text;
}

void Session::record(Diagnostic &diagnostic) {
  if (diagnostic.getSeverity() == DiagnosticSeverity::Warning)
    warnings.push_back(toUtf8(format(diagnostic)));
  else
    messages += format(diagnostic) + "\n";
}

} // namespace autopar
