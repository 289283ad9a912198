#include "autopar/Compiler/Explain.h"

#include "Compiler/Session.h"
#include "Facts.h"
#include "autopar/Core/Executable.h"
#include "autopar/Dialect/Location.h"
#include "autopar/Planner/Mapper.h"
#include "autopar/Sharding/Shard.h"
#include "autopar/Strategy/Strategy.h"
#include "llvm/Support/FormatVariadic.h"

namespace autopar {

using llvm::json::Array;
using llvm::json::Object;

Planned plan(const Source &program, const std::optional<proto::Strategy> &strategy, bool maps) {
  Session session(program);
  proto::Strategy given = session.findStrategy(strategy);
  Plan found = session.settle(given);
  std::optional<Mapping> mapping;
  if (maps || !given.has_auto_()) {
    Lowered lowered = session.lower(found.outcome.strategy, {.compilesKernels = false});
    found.outcome = lowered.outcome;
    if (maps)
      mapping = mapRanks(lowered.executable, findCluster(found.outcome.strategy));
  }
  const Outcome &outcome = found.outcome;
  return {outcome.strategy,
          summarize(outcome.strategy) + ": " + printSeconds(outcome.time.seconds) + " a step, " +
              printBytes(static_cast<double>(outcome.peakBytes)) + " a rank",
          mapping};
}

static Array describeParameters(const proto::Executable &executable) {
  Mesh mesh = Mesh::parse(executable.mesh());
  Array list;
  for (auto [index, tensor] : llvm::enumerate(executable.state())) {
    if (tensor.role() != proto::Tensor::PARAMETER)
      continue;
    int64_t bytes = 0;
    for (const proto::Program &program : executable.programs())
      bytes = std::max(bytes, program.state(static_cast<int>(index)).bytes());
    list.push_back(Object{{"name", tensor.names(0)},
                          {"dtype", std::string(getName(tensor.dtype()))},
                          {"shape", Array(Layout::parse(tensor.layout(), mesh).getShape())},
                          {"layout", tensor.layout()},
                          {"bytes", bytes}});
  }
  return list;
}

static Array describeTimeline(const StepTime &time) {
  Array stages;
  for (const std::vector<StepTime::Span> &spans : time.timeline) {
    Array own;
    for (const auto &[name, begin, end] : spans)
      own.push_back(Object{{"name", name}, {"begin", begin}, {"end", end}});
    stages.push_back(Object{{"spans", std::move(own)}});
  }
  return stages;
}

static Array describeAlternatives(const Plan &plan) {
  Array list;
  for (const Alternative &other : plan.alternatives)
    list.push_back(Object{{"summary", llvm::json::fixUTF8(summarize(other.strategy))},
                          {"strategy", cantFail(llvm::json::parse(printStrategy(other.strategy)))},
                          {"predicted_step_seconds", other.seconds},
                          {"peak_bytes", other.peakBytes},
                          {"compiled", other.isExact},
                          {"why_it_lost", other.whyItLost}});
  return list;
}

/// Whether a gather undoes a split that was meant to last. ZeRO, context parallelism and sequence
/// parallelism gather by design.
static bool undoesSplit(const Facts &gather, const proto::Strategy &strategy, const Mesh &mesh) {
  Layout from = Layout::parse(gather.getText("from"), mesh);
  Layout to = Layout::parse(gather.getText("to"), mesh);
  Axes batch = dist::getBatchAxes(mesh), left = subtract(normalize(to.getSplitAxes()), batch);
  Axes gathered = subtract(normalize(from.getSplitAxes()), normalize(to.getSplitAxes()));
  if (!left.empty() || overlap(gathered, dist::getAxes(mesh, {AxisRole::Context})))
    return false;
  if (overlap(gathered, batch))
    return !strategy.has_sharding() && !strategy.communication().hierarchical_allreduce() &&
           !strategy.communication().has_dgc();
  return !strategy.sequence_parallel() || from.dims.back() != to.dims.back();
}

static void warnOfGathers(const Facts &all, const proto::Strategy &strategy, Array &warnings) {
  Mesh mesh = Mesh::parse(strategy.mesh()).withTime(strategy.micro_batches());
  std::set<std::string> seen;
  for (const Facts &program : all.getList("programs")) {
    for (const Facts &collective : program.getList("collectives")) {
      if (collective.getText("kind") != "all_gather" || !undoesSplit(collective, strategy, mesh))
        continue;
      std::string module = getModuleKind(collective.getText("module"));
      std::string place =
          collective.getText("source") + (module.empty() ? "" : " in '" + module + "'");
      std::string text = (place.empty() ? "" : StringRef(place).ltrim().str() + ": ") +
                         collective.getText("from") + " is gathered whole over " +
                         llvm::join(collective.getTexts("axes"), "+") + " in the " +
                         collective.getText("phase") + " pass";
      if (seen.insert(text).second)
        warnings.push_back(text + ", " + collective.getBytes("bytes") + ", because " +
                           collective.getText("reason"));
    }
  }
}

Explanation explain(const Source &program, const std::optional<proto::Strategy> &strategy) {
  Session session(program);
  Plan plan = session.settle(strategy);
  Lowered lowered =
      session.lower(plan.outcome.strategy, {.compilesKernels = false, .explains = true});
  const Outcome &outcome = lowered.outcome;
  Cluster cluster = findCluster(outcome.strategy);
  CostModel cost(cluster, Mesh::parse(lowered.executable.mesh()).getNumRanks());

  llvm::json::Value json = cantFail(llvm::json::parse(lowered.executable.report()));
  Object &all = *json.getAsObject();
  int64_t limit = plan.memoryLimit > 0 ? plan.memoryLimit : cost.getMemoryBytes();
  all["summary"] = llvm::json::fixUTF8(summarize(outcome.strategy));
  all["memory_limit"] = limit;
  all["compute_seconds"] = outcome.time.computeSeconds;
  all["communication_seconds"] = outcome.time.communicationSeconds;
  all["idle_seconds"] = outcome.time.idleSeconds;
  all["timeline"] = describeTimeline(outcome.time);
  all["parameters"] = describeParameters(lowered.executable);
  all["alternatives"] = describeAlternatives(plan);
  Array &warnings = *all.getArray("warnings");
  if (outcome.peakBytes > limit)
    warnings.push_back("a rank needs " + printBytes(static_cast<double>(outcome.peakBytes)) +
                       " of memory, but has " + printBytes(static_cast<double>(limit)));
  warnOfGathers(Facts(json), outcome.strategy, warnings);
  return {llvm::formatv("{0}", json), printText(Facts(json)), printPage(Facts(json))};
}

} // namespace autopar
