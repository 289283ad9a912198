// In f64 the order of a sum changes a value by about 1e-16 of its terms, so a difference of 1e-9 is
// a fault. The parallel program is the real one, with a tap added after each op once all layouts
// and collectives are fixed.

#include "autopar/Compiler/Verify.h"

#include "Compiler/Session.h"
#include "Inputs.h"
#include "Support/JsonText.h"
#include "Taps.h"
#include "autopar/Core/Executable.h"
#include "autopar/Runtime/Trainer.h"
#include "autopar/Strategy/Strategy.h"
#include "autopar/Support/Error.h"
#include "mlir/IR/AttrTypeSubElements.h"
#include "llvm/Support/FormatVariadic.h"

namespace autopar {
namespace {

constexpr double tolerance = 1e-9;
/// The tolerance relative to the operands' elements, for a value in which those cancel.
constexpr double cancellation = 1e-10;
constexpr int mostRanks = 1024;

void widenFloats(ModuleOp module) {
  Type wide = Float64Type::get(module.getContext());
  AttrTypeReplacer replacer;
  replacer.addReplacement([&](RankedTensorType type) -> Type {
    return type.getElementType().isFloat() ? type.clone(wide) : type;
  });
  replacer.addReplacement([&](DenseFPElementsAttr values) -> Attribute {
    return values.mapValues(wide, [](const APFloat &value) {
      return APFloat(value.convertToDouble()).bitcastToAPInt();
    });
  });
  replacer.recursivelyReplaceElementsIn(module, /*replaceAttrs=*/true, /*replaceLocs=*/false,
                                        /*replaceTypes=*/true);
}

/// The same program and layouts, on CPUs and without what rounds on purpose.
proto::Strategy makeExact(proto::Strategy strategy) {
  if (strategy.communication().has_local_sgd() || strategy.communication().has_dgc())
    throw Error("verify: local SGD and gradient compression differ from the serial program by "
                "design; verify the strategy without them");
  if (strategy.experts().balance_loss() == "micro_batch" && strategy.micro_batches() > 1)
    throw Error("verify: a balance loss for each micro-batch differs from the serial program's by "
                "design; verify the strategy without experts.balance_loss");
  if (int ranks = Mesh::parse(strategy.mesh()).getNumRanks(); ranks > mostRanks)
    throw Error("verify: it runs every rank as a thread, and so at most " +
                std::to_string(mostRanks) + ", not " + std::to_string(ranks));
  strategy.clear_amp();
  strategy.clear_target();
  strategy.clear_cuda_arch();
  strategy.clear_tf32();
  strategy.clear_cpu_features();
  strategy.clear_cluster();
  // With a tiny epsilon, Adam turns the rounding noise of a zero gradient into a full step.
  if (strategy.optimizer().has_eps())
    strategy.mutable_optimizer()->set_eps(std::max(strategy.optimizer().eps(), 1e-3));
  completeStrategy(strategy);
  return strategy;
}

proto::Strategy makeSerial(const proto::Strategy &parallel) {
  proto::Strategy serial;
  serial.set_seed(parallel.seed());
  if (parallel.has_optimizer())
    *serial.mutable_optimizer() = parallel.optimizer();
  if (parallel.has_gradient_merge())
    *serial.mutable_gradient_merge() = parallel.gradient_merge();
  if (parallel.experts().return_load())
    serial.mutable_experts()->set_return_load(true);
  completeStrategy(serial);
  return serial;
}

/// Makes a program that has its own mesh and annotations serial.
void removeLayouts(ModuleOp module) {
  module.walk([](Operation *op) {
    for (StringRef name : {dist::meshName, dist::axesName, dist::layoutName, dist::shardingName})
      op->removeDiscardableAttr(name);
    if (isa<dist::ConstrainOp>(op)) {
      op->getResult(0).replaceAllUsesWith(op->getOperand(0));
      op->erase();
    }
  });
}

/// Outputs and weights by their descriptions, such as "output 'loss'".
using Results = std::map<std::string, std::vector<double>>;

Results run(const std::shared_ptr<const LoadedExecutable> &executable, Taps &taps,
            const proto::Strategy &strategy, const Inputs &inputs, UnknownWeights unknown) {
  Trainer trainer(executable, {{.transport = "threads"}}, inputs.weights, unknown);
  Outputs outputs;
  // Further calls only lead to the update.
  for (int64_t call = 0; call < std::max<int64_t>(strategy.gradient_merge().k_steps(), 1); ++call) {
    trainer.withRanks([&](LocalRanks &ranks) {
      for (const std::unique_ptr<Executor> &executor : ranks.getExecutors())
        executor->setObserver([&, call, rank = executor->getRank()](auto &tap, auto *elements) {
          if (call == 0)
            taps.observe(rank, tap, elements);
        });
    });
    if (strategy.has_optimizer())
      trainer.step(inputs.batch, std::nullopt, outputs);
    else
      trainer.evaluate(inputs.batch, outputs);
  }

  Results results;
  auto add = [&](const std::string &name, const std::byte *data, proto::DType dtype,
                 int64_t count) {
    for (int64_t index = 0; index < count; ++index)
      results[name].push_back(readElement(data, dtype, index));
  };
  for (const auto &[name, tensor] : outputs.getTensors()) {
    proto::DType dtype = proto::U8;
    proto::DType_Parse(StringRef(getName(tensor.dtype)).upper(), &dtype);
    add("output '" + std::string(name) + "'", getData(tensor), dtype,
        llvm::product_of(getShape(tensor)));
  }
  for (const TensorSpec &spec : executable->getState()) {
    if (!spec.isWeight())
      continue;
    std::vector<std::byte> bytes(llvm::product_of(spec.shape) * getByteWidth(spec.dtype));
    trainer.copyState(spec.getName(),
                      makeTensor(bytes.data(), getHostType(spec.dtype), spec.shape));
    add("state '" + spec.getName() + "'", bytes.data(), spec.dtype, llvm::product_of(spec.shape));
  }
  return results;
}

/// How a value of the parallel program differs, or "".
std::string compare(const Taps::Tap &tap, const DenseMap<int, const Taps::Tap *> &serial) {
  auto getCount = [](const Taps::Tap &own) {
    return static_cast<double>(llvm::product_of(own.layout.getShape()));
  };
  double scale = 1;
  for (int operand : tap.operands)
    if (const Taps::Tap *own = serial.lookup(operand))
      scale = std::max(scale, own->getTotal().magnitude / getCount(*own));
  Digest actual = tap.getTotal();
  double allowed = tolerance * actual.magnitude + cancellation * scale * std::sqrt(getCount(tap));
  if (tap.spread > allowed)
    return llvm::formatv("differs between ranks {0} and {1}, which should hold the same",
                         tap.spreadRanks.first, tap.spreadRanks.second);
  if (!serial.contains(tap.expression))
    return "";
  Digest expected = serial.at(tap.expression)->getTotal();
  // Several partial sums of one element may be infinite.
  if (!tap.layout.partial.empty() && (actual.special != 0 || expected.special != 0))
    return "";
  if (std::abs(actual.special - expected.special) > 1e-6)
    return "has infinities or NaN in other places than in the serial program";
  if (std::abs(actual.sum - expected.sum) <= allowed)
    return "";
  std::string text = "differs from the serial program's";
  if (expected.magnitude > 0 && tap.layout.partial.empty())
    text += llvm::formatv("; its elements are {0:f3} times as large",
                          actual.magnitude / expected.magnitude);
  return text;
}

void compareOps(const Taps &parallel, const Taps &serial, Verdict &verdict) {
  DenseMap<int, const Taps::Tap *> expected;
  for (const Taps::Tap &tap : serial.getAll())
    if (!tap.parts.empty())
      expected.try_emplace(tap.expression, &tap);
  for (const Taps::Tap &tap : parallel.getAll()) {
    if (tap.parts.empty())
      continue;
    ++verdict.numValues;
    verdict.numCompared += expected.contains(tap.expression) ? 1 : 0;
    std::string difference = verdict.agrees ? compare(tap, expected) : "";
    if (difference.empty())
      continue;
    verdict.agrees = false;
    verdict.op = tap.op;
    verdict.phase = stringifyPhase(getPhase(tap.site));
    verdict.module = getModulePath(tap.site);
    verdict.source = getSourceLine(tap.site.location);
    std::string place = describe(tap.site);
    verdict.message =
        llvm::formatv("{0}the first wrong value is that of {1} in the {2} pass, {3}, which {4}",
                      place.empty() ? "" : place + ": ", verdict.op, verdict.phase,
                      tap.layout.str(parallel.getMesh()), difference);
  }
}

void compareResults(const Results &parallel, const Results &serial, Verdict &verdict) {
  for (const auto &[name, expected] : serial) {
    double largest = 1;
    for (double value : expected)
      largest = std::abs(value) < 1e30 ? std::max(largest, std::abs(value)) : largest;
    auto isClose = [&](double a, double b) {
      return a == b || std::abs(a - b) <= tolerance * std::max(largest, std::abs(b));
    };
    if (auto actual = parallel.find(name);
        actual != parallel.end() && std::ranges::equal(actual->second, expected, isClose))
      continue;
    verdict.agrees = false;
    verdict.op = StringRef(name).split(' ').first;
    verdict.message = "the " + name +
                      " differs from the serial program's, although no op that both "
                      "compute does";
    return;
  }
}

} // namespace

std::string Verdict::toJson() const {
  return dumpJson({{"agrees", agrees},
                   {"values", numValues},
                   {"compared", numCompared},
                   {"op", op},
                   {"phase", phase},
                   {"module", module},
                   {"source", source},
                   {"message", message}});
}

Verdict verify(const Source &program, const std::optional<proto::Strategy> &strategy,
               const VerifyOptions &options) {
  Session session(program);
  proto::Strategy asked = session.settle(strategy).outcome.strategy, parallel = makeExact(asked);
  widenFloats(*session.module);
  // Random numbers need not be what the model asserts, such as probabilities or divisors.
  if ((!options.batch && options.batchPath.empty()) ||
      (!options.weights && options.weightsPath.empty()))
    session.module->walk([](ap::AssertOp op) { op.erase(); });
  Expressions expressions;
  auto compile = [&](const proto::Strategy &own, Taps &taps) {
    auto mark = [&](ModuleOp module) { taps.mark(module, expressions); };
    return session.lower(own, {.beforePartition = mark}).executable;
  };
  Taps parallelTaps, serialTaps;
  proto::Executable message = compile(parallel, parallelTaps);
  if (options.tamper)
    options.tamper(message);
  removeLayouts(*session.module);
  auto serial = std::make_shared<const LoadedExecutable>(compile(makeSerial(parallel), serialTaps),
                                                         program.name);

  Inputs inputs(*serial, options, parallel.seed());
  auto unknown = options.weightsPath.empty() ? UnknownWeights::Refuse : UnknownWeights::Ignore;
  Results expected = run(serial, serialTaps, parallel, inputs, unknown);
  for (const auto &[name, values] : expected)
    if (llvm::any_of(values, [](double value) { return std::isnan(value); }))
      throw Error(
          "verify: the serial program's " + name +
          " is NaN, which would equal anything; give weights and a batch on which it is not");
  Results actual = run(std::make_shared<const LoadedExecutable>(std::move(message), program.name),
                       parallelTaps, parallel, inputs, unknown);
  Verdict verdict;
  compareOps(parallelTaps, serialTaps, verdict);
  if (verdict.agrees)
    compareResults(actual, expected, verdict);
  if (verdict.agrees)
    verdict.message = llvm::formatv("in f64 the outputs, the weights and {0} of {1} values on the "
                                    "way are the serial program's; "
                                    "a difference in fewer bits is rounding",
                                    verdict.numCompared, verdict.numValues);
  if (verdict.agrees && (asked.has_amp() || hasGpus(asked)))
    verdict.message += std::string(", unless it comes from ") + (asked.has_amp() ? "amp" : "") +
                       (asked.has_amp() && hasGpus(asked) ? " or " : "") +
                       (hasGpus(asked) ? "the GPU's code" : "") + ", which did not run";
  if (std::string warning = inputs.getWarning(); !warning.empty())
    verdict.message += "\nwarning: " + warning;
  return verdict;
}

} // namespace autopar
