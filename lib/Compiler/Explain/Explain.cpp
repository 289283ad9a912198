#include "autopar/Compiler/Explain.h"

#include "Compiler/Session.h"
#include "Facts.h"
#include "Skew.h"
#include "Strategy/Json.h"
#include "autopar/Core/Executable.h"
#include "autopar/Dialect/Dist.h"
#include "autopar/Dialect/Origin.h"
#include "autopar/Executable/Report.h"
#include "autopar/Planner/Mapper.h"
#include "autopar/Strategy/Shares.h"

namespace autopar {

using Json = nlohmann::json;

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

static Json describeParameters(const proto::Executable &executable) {
  Mesh mesh = Mesh::parse(executable.mesh());
  Json list = Json::array();
  for (auto [index, tensor] : llvm::enumerate(executable.state())) {
    if (tensor.role() != proto::Tensor::PARAMETER)
      continue;
    int64_t bytes = 0;
    for (const proto::Program &program : executable.programs())
      bytes = std::max(bytes, program.state(static_cast<int>(index)).bytes());
    list.push_back({{"name", tensor.names(0)},
                    {"dtype", std::string(getName(tensor.dtype()))},
                    {"shape", Layout::parse(tensor.layout(), mesh).getShape()},
                    {"layout", tensor.layout()},
                    {"bytes", bytes}});
  }
  return list;
}

static Json describeTimeline(const StepTime &time) {
  Json stages = Json::array();
  for (const std::vector<StepTime::Span> &spans : time.timeline) {
    Json own = Json::array();
    for (const auto &[name, begin, end] : spans)
      own.push_back({{"name", name}, {"begin", begin}, {"end", end}});
    stages.push_back(Json::object({{"spans", std::move(own)}}));
  }
  return stages;
}

static Json describeAlternatives(const Plan &plan) {
  Json list = Json::array();
  for (const Alternative &other : plan.alternatives)
    list.push_back({{"summary", toUtf8(summarize(other.strategy))},
                    {"strategy", toJson(other.strategy)},
                    {"predicted_step_seconds", other.seconds},
                    {"peak_bytes", other.peakBytes},
                    {"compiled", other.isExact},
                    {"why_it_lost", other.whyItLost}});
  return list;
}

/// Whether a gather undoes a split that was meant to last. ZeRO and context, expert and sequence
/// parallelism gather by design.
static bool undoesSplit(const proto::CollectiveReport &gather, const proto::Strategy &strategy,
                        const Mesh &mesh) {
  Layout from = Layout::parse(gather.from(), mesh);
  Layout to = Layout::parse(gather.to(), mesh);
  Axes batch = dist::getBatchAxes(mesh), left = subtract(normalize(to.getSplitAxes()), batch);
  Axes gathered = subtract(normalize(from.getSplitAxes()), normalize(to.getSplitAxes()));
  if (!left.empty() ||
      overlap(gathered, dist::getAxes(mesh, {AxisRole::Context, AxisRole::Expert})))
    return false;
  if (overlap(gathered, batch))
    return !strategy.has_sharding() && !strategy.communication().hierarchical_allreduce() &&
           !strategy.communication().has_dgc();
  return !strategy.sequence_parallel() || from.dims.back() != to.dims.back();
}

static void warnOfGathers(const proto::Report &report, const proto::Strategy &strategy,
                          Json &warnings) {
  Mesh mesh = getMesh(strategy).withTime(strategy.micro_batches());
  std::set<std::string> seen;
  for (const proto::ProgramReport &program : report.programs()) {
    for (const proto::CollectiveReport &collective : program.collectives()) {
      bool isForExperts = llvm::any_of(program.experts(), [&](const proto::ExpertsReport &layer) {
        return layer.held() < layer.total() && layer.module() == collective.module();
      });
      if (collective.kind() != "all_gather" || isForExperts ||
          !undoesSplit(collective, strategy, mesh))
        continue;
      std::string module = getModuleKind(collective.module());
      std::string place = collective.source() + (module.empty() ? "" : " in '" + module + "'");
      // One warning stands for the blocks of all stages.
      Layout from = Layout::parse(collective.from(), mesh);
      from.stages.clear();
      std::string text = (place.empty() ? "" : StringRef(place).ltrim().str() + ": ") +
                         from.str(mesh) + " is gathered fully over " +
                         llvm::join(collective.axes(), "+") + " in the " + collective.phase() +
                         " pass";
      if (seen.insert(text).second)
        warnings.push_back(text + ", " + printBytes(static_cast<double>(collective.bytes())) +
                           ", because " + collective.reason());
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
  CostModel cost(cluster, outcome.strategy);

  Json all = describeReport(lowered.executable);
  MemoryUse fullest = outcome.findFullest(plan.memoryLimit);
  all["summary"] = toUtf8(summarize(outcome.strategy));
  all["memory_limit"] = fullest.limit;
  for (auto [number, use] : llvm::enumerate(outcome.memory))
    all["programs"][number]["memory_limit"] = plan.memoryLimit.get(use.limit);
  all["compute_seconds"] = outcome.time.computeSeconds;
  all["communication_seconds"] = outcome.time.communicationSeconds;
  all["idle_seconds"] = outcome.time.idleSeconds;
  all["timeline"] = describeTimeline(outcome.time);
  all["parameters"] = describeParameters(lowered.executable);
  all["alternatives"] = describeAlternatives(plan);
  describeSkew(lowered.executable, cost, all);
  Json &warnings = all["warnings"];
  if (!fullest.fits())
    warnings.push_back("a rank needs " + printBytes(static_cast<double>(fullest.peakBytes)) +
                       " of memory, but has " + printBytes(static_cast<double>(fullest.limit)));
  warnOfGathers(lowered.executable.report(), outcome.strategy, warnings);
  return {dumpJson(all), printText(Facts(all)), printPage(Facts(all))};
}

} // namespace autopar
