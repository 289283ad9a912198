#include "autopar/Strategy/Strategy.h"

#include "Keys.h"
#include "autopar/Sharding/Mesh.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <map>

namespace autopar {

static constexpr int64_t maxMicroBatches = 65536;

/// Returns the entries with no spaces, and with the names of roles in lower case.
static std::string completeLayout(std::string_view entries, const Mesh &mesh) {
  Axes used;
  std::string complete;
  for (std::string_view entry : split(entries, ',')) {
    if (entry.empty())
      throw Error(quote(entries) + " has an empty entry; write '_' for an unsharded dimension");
    complete += complete.empty() ? "" : ",";
    if (entry == "_") {
      complete += entry;
      continue;
    }
    for (std::string_view name : split(entry, '+')) {
      Axis axis = mesh.parseAxis(name);
      if (mesh.getRole(axis.index) == AxisRole::Pipeline && mesh.getAxis(axis.index).size > 1)
        throw Error(
            quote(entries) + " uses axis " + quote(name) +
            ", which is for stages; place modules with 'pipeline.cuts', or rename the axis");
      for (const Axis &other : used)
        if (other == axis || other.overlaps(axis))
          throw Error(quote(entries) + " uses axis " + quote(name) + " twice");
      used.push_back(axis);
      complete += name.data() == entry.data() ? "" : "+";
      complete += mesh.getRole(axis.index) == AxisRole::Plain ? std::string(name) : toLower(name);
    }
  }
  return complete;
}

static void completeMicroBatches(proto::Strategy &strategy, const Mesh &mesh) {
  int64_t count = strategy.has_micro_batches() ? strategy.micro_batches() : 1;
  strategy.set_micro_batches(checkCount("micro_batches", count, 1, maxMicroBatches));
  if (count * mesh.getNumRanks() > Mesh::maxRanks)
    throw Error("'micro_batches' times the ranks of mesh " + quote(mesh.str()) +
                " must be at most " + std::to_string(Mesh::maxRanks));
}

static void completeExperts(proto::Experts &experts) {
  if (experts.has_capacity())
    checkCount("experts.capacity", experts.capacity(), 1);
  experts.set_balance_loss(checkWord(
      "experts.balance_loss", experts.balance_loss().empty() ? "exact" : experts.balance_loss(),
      {"exact", "micro_batch"}));
}

/// Checks `auto`. The keys that depend on the mesh are checked later, for each mesh that the
/// planner tries.
static void completeAuto(proto::Strategy &strategy, const Mesh &mesh) {
  proto::Auto &options = *strategy.mutable_auto_();
  options.set_algorithm(checkWord("auto.algorithm",
                                  options.algorithm().empty() ? "exhaustive" : options.algorithm(),
                                  {"exhaustive", "mcmc"}));
  if (options.has_memory_limit())
    checkCount("auto.memory_limit", options.memory_limit(), 1, INT64_MAX);
  if (options.has_devices())
    checkCount("auto.devices", options.devices(), 1, Mesh::maxRanks);
  if (mesh.getNumAxes() > 0 && options.has_devices() && options.devices() != mesh.getNumRanks())
    throw Error("'auto.devices' is " + std::to_string(options.devices()) + ", but mesh " +
                quote(mesh.str()) + " has " + std::to_string(mesh.getNumRanks()) + " ranks");
  if (const proto::Communication &own = strategy.communication();
      mesh.getNumAxes() == 0 && (own.has_local_sgd() || own.has_dgc()))
    throw Error("under local SGD or gradient compression the number of replicas changes the "
                "result, so 'auto' may not choose it; give a 'mesh'");
}

void completeStrategy(proto::Strategy &strategy) {
  Mesh mesh = Mesh::parse(strategy.mesh());
  if (mesh.findAxis(AxisRole::Time))
    throw Error("mesh " + quote(mesh.str()) +
                ": the axis name 'micro' is reserved; set 'micro_batches', or choose another name");
  if (strategy.mesh().find(':') != std::string::npos)
    throw Error("mesh " + quote(strategy.mesh()) + ": write " + quote(mesh.str()) +
                ", and give the ratio in 'shares'");
  strategy.set_mesh(mesh.str());
  if (strategy.has_cluster() && trim(strategy.cluster()).empty())
    throw Error(
        "'cluster' is empty; it is the path of a cluster file, or the name of a built-in cluster");
  if (strategy.has_optimizer())
    completeOptimizer(*strategy.mutable_optimizer());
  if (strategy.has_amp())
    completeAmp(strategy);
  if (strategy.has_recompute())
    completeRecompute(strategy);
  if (strategy.has_gradient_merge())
    completeGradientMerge(strategy);
  if (strategy.has_loss_block_tokens())
    checkCount("loss_block_tokens", strategy.loss_block_tokens(), 1);
  if (strategy.has_tp_overlap_chunks())
    checkCount("tp_overlap_chunks", strategy.tp_overlap_chunks(), 1, 16);
  if (strategy.has_experts())
    completeExperts(*strategy.mutable_experts());
  completeTarget(strategy, mesh);
  if (!strategy.context_parallel().empty())
    strategy.set_context_parallel(
        checkWord("context_parallel", strategy.context_parallel(), {"gather", "heads", "ring"}));
  if (strategy.has_auto_())
    return completeAuto(strategy, mesh);

  completeShares(strategy, mesh);
  // The patterns are sorted, so that every run reports the same one of several errors.
  std::map<std::string, std::string> layouts(strategy.layouts().begin(), strategy.layouts().end());
  for (const auto &[pattern, entries] : layouts)
    (*strategy.mutable_layouts())[pattern] =
        withContext("layout of " + quote(pattern), [&] { return completeLayout(entries, mesh); });
  if (strategy.has_communication())
    completeCommunication(strategy, mesh);
  if (const proto::Sharding &own = strategy.sharding();
      own.has_stage() && own.stage() == 0 && !own.has_degree() && !own.has_prefetch())
    strategy.clear_sharding();
  if (strategy.has_sharding())
    completeSharding(strategy, mesh);
  completeMicroBatches(strategy, mesh);
  if (std::optional<Axis> stages = mesh.findAxis(AxisRole::Pipeline);
      strategy.has_pipeline() || (stages && stages->size > 1))
    completePipeline(strategy, mesh);
  if (strategy.sequence_parallel())
    checkSequenceParallel(mesh);
  strategy.set_sequence_parallel(strategy.sequence_parallel());
  if (!strategy.context_parallel().empty())
    checkContextParallel(mesh);
}

proto::Strategy parsePartialStrategy(std::string_view text, std::string_view origin) {
  return withContext(std::string(origin), [&] {
    std::string lines = decodeText(text);
    bool isJson = trim(lines).starts_with('{') || trim(lines).starts_with('[');
    return isJson ? parseJsonStrategy(lines) : parseTextStrategy(lines);
  });
}

proto::Strategy parseStrategy(std::string_view text, std::string_view origin,
                              const StrategyEdit &edit) {
  proto::Strategy strategy = parsePartialStrategy(text, origin);
  return withContext(std::string(origin), [&] {
    if (edit)
      edit(strategy);
    completeStrategy(strategy);
    return strategy;
  });
}

} // namespace autopar
