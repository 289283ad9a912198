// The keys that the compiler chooses even without `auto`. Each choice compares the reports of
// trial compilations, so it rests on no other account of time or memory.

#include "Session.h"
#include "autopar/Planner/AutoRecompute.h"
#include "autopar/Support/Error.h"

namespace autopar {

/// A ring can gain only the time spent waiting for collectives. It is tried on GPUs, which hide its
/// transfers, if that is at least this share of a step.
constexpr double leastShareForRing = 0.02;

/// How full the fullest rank is, of what the strategy allows, or else of what its device has. All
/// that fit count as 1.
static double getOverflow(std::optional<int64_t> limit, const Lowered &lowered) {
  return std::max(lowered.outcome.findFullest({limit}).getFill(), 1.0);
}

static bool fits(std::optional<int64_t> limit, const Lowered &lowered) {
  return lowered.outcome.findFullest({limit}).fits();
}

/// A ring merges its blocks by their log-sum-exp, which a bias near the lowest float swallows.
static bool hasAttentionBias(ModuleOp module) {
  bool isFound = false;
  module.walk([&](ap::SdpaOp op) { isFound |= static_cast<bool>(op.getBias()); });
  module.walk([&](ap::AttentionOp op) { isFound |= static_cast<bool>(op.getBias()); });
  return isFound;
}

Lowered Session::lower(const proto::Strategy &strategy, const LowerOptions &options) {
  // The pass keeps the weights resident unless it is told not to, and there is usually room.
  Lowered lowered = runPasses(strategy, options);
  if (strategy.amp().has_resident_weights() || !lowered.outcome.strategy.amp().resident_weights() ||
      fits(options.memoryLimit, lowered))
    return lowered;
  proto::Strategy lean = strategy;
  lean.mutable_amp()->set_resident_weights(false);
  Lowered other = runPasses(lean, options);
  return std::move(getOverflow(options.memoryLimit, other) <
                           getOverflow(options.memoryLimit, lowered)
                       ? other
                       : lowered);
}

std::optional<Lowered> Session::chooseContextForm(proto::Strategy &strategy,
                                                  std::optional<int64_t> limit) {
  if (!strategy.context_parallel().empty() ||
      dist::getAxes(Mesh::parse(strategy.mesh()), {AxisRole::Context}).empty())
    return std::nullopt;
  proto::Strategy trial = strategy;
  if (trial.recompute().auto_())
    trial.clear_recompute();
  LowerOptions options{.compilesKernels = false, .memoryLimit = limit};
  // The passes gather unless they are told otherwise, and say so if any keys travel.
  Lowered best = lower(trial, options);
  if (best.outcome.strategy.context_parallel().empty())
    return best;

  // The form that fits wins, and then the faster one. If none fits, the smallest wins.
  auto getRank = [&](const Lowered &own) {
    return std::pair(getOverflow(limit, own), own.outcome.time.seconds);
  };
  auto attempt = [&](const std::string &form) {
    trial.set_context_parallel(form);
    Lowered other = lower(trial, options);
    bool appliesToAll = llvm::none_of(
        warnings, [](StringRef warning) { return warning.contains("context_parallel"); });
    if (appliesToAll && getRank(other) < getRank(best))
      best = std::move(other);
  };
  attempt("heads");
  const StepTime &time = best.outcome.time;
  bool waits =
      Target(strategy).isGpu && time.communicationSeconds > leastShareForRing * time.seconds;
  if ((waits || !fits(limit, best)) && !hasAttentionBias(*module))
    attempt("ring");
  strategy.set_context_parallel(best.outcome.strategy.context_parallel());
  return best;
}

void Session::chooseRecompute(proto::Strategy &strategy) {
  settleRecompute(*module, strategy, [&](proto::Strategy trial) {
    // Resident weights take only the room that is left.
    if (trial.has_amp() && !trial.amp().has_resident_weights())
      trial.mutable_amp()->set_resident_weights(false);
    Lowered lowered = lower(trial, {.compilesKernels = false});
    return Footprint{lowered.outcome.peakBytes, lowered.flops};
  });
}

std::optional<Outcome> Session::choose(proto::Strategy &strategy, std::optional<int64_t> limit) {
  if (!strategy.recompute().auto_()) {
    std::optional<Lowered> chosen = chooseContextForm(strategy, limit);
    return chosen ? std::optional(chosen->outcome) : std::nullopt;
  }
  // Recomputation sees to the limit, so the form is the fastest, unless only a ring can meet it.
  limit = std::min(limit.value_or(INT64_MAX), strategy.recompute().memory_limit());
  bool isFormGiven = !strategy.context_parallel().empty();
  chooseContextForm(strategy, INT64_MAX);
  proto::Strategy ring = strategy;
  try {
    chooseRecompute(strategy);
  } catch (const Error &) {
    if (isFormGiven || ring.context_parallel().empty() || ring.context_parallel() == "ring" ||
        hasAttentionBias(*module))
      throw;
    ring.set_context_parallel("ring");
    chooseRecompute(strategy = ring);
  }
  if (!strategy.has_amp() || strategy.amp().has_resident_weights())
    return std::nullopt;
  Outcome outcome = lower(strategy, {.compilesKernels = false, .memoryLimit = limit}).outcome;
  strategy.mutable_amp()->set_resident_weights(outcome.strategy.amp().resident_weights());
  return outcome;
}

Outcome Session::tryPlan(proto::Strategy strategy, std::optional<int64_t> limit, Forms &forms) {
  LowerOptions options{.compilesKernels = false, .memoryLimit = limit};
  // The fastest form hardly depends on the other keys, so it serves its mesh as long as it fits.
  std::string &form = forms[strategy.mesh()];
  if (!form.empty() && strategy.context_parallel().empty() && !strategy.recompute().auto_()) {
    proto::Strategy trial = strategy;
    trial.set_context_parallel(form);
    if (Lowered lowered = lower(trial, options); fits(limit, lowered))
      return lowered.outcome;
  }
  std::optional<Outcome> known = choose(strategy, limit);
  // A ring may have won by its memory alone.
  if (strategy.context_parallel() != "ring")
    form = strategy.context_parallel();
  return known ? *known : lower(strategy, options).outcome;
}

} // namespace autopar
