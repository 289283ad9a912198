// Fleet's dynamic mode has its degrees in hybrid_configs, and its static mode in sharding_configs
// and tensor_parallel_configs. A file does not say which mode it was for, so both count.

#include "Settings.h"

#include "autopar/Sharding/Mesh.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Launcher.h"
#include "autopar/Support/Text.h"

#include <nlohmann/json.hpp>
#include <numeric>

namespace autopar::fleet {
namespace {

class Degrees {
public:
  explicit Degrees(Settings &settings)
      : settings(settings), isSharded(settings.isEnabled("sharding")), dp(agree("dp_degree")),
        pp(agree("pp_degree")), mp(agree("mp_degree")), sep(getHybrid("sep_degree")),
        cp(getHybrid("cp_degree")), ep(getHybrid("ep_degree")),
        shards(getHybrid("sharding_degree")),
        infersDp(dp == 1 && settings.get<int64_t>("hybrid_configs.dp_degree") < 0 &&
                 !(isSharded && settings.has("sharding_configs.dp_degree"))) {
    const std::string tensors = "tensor_parallel_configs.tensor_parallel_degree";
    if (!settings.isOn("tensor_parallel"))
      settings.warn(tensors, "'tensor_parallel' is off");
    else if (mp = agree(mp, tensors); mp == 1)
      settings.warn("tensor_parallel", "its degree is 1");
  }

  void translateSharding(nlohmann::json &strategy) {
    const std::string path = "sharding_configs.sharding_degree";
    int64_t degree = isSharded ? settings.getCount(path, 1, Mesh::maxRanks) : 1;
    int64_t axis = shards > 1 ? shards : getHybrid("dp_degree");
    bool hasHybridMesh = false;
    for (const char *name : {"mp_degree", "pp_degree", "sep_degree", "cp_degree", "ep_degree"})
      hasHybridMesh |= getHybrid(name) > 1;
    // The degree is an axis of its own, unless hybrid_configs has said what the replicas are.
    bool isAxis = isSharded && axis == 1 && (settings.has(path) || !hasHybridMesh);
    if (isAxis)
      shards = degree;
    else if (isSharded && settings.has(path) && axis % degree != 0)
      settings.fail(path, "is " + std::to_string(degree) + ", which does not divide the " +
                              std::to_string(axis) + " replicas of 'hybrid_configs'");
    else if (isSharded && settings.has(path) && degree != axis)
      strategy["sharding"]["degree"] = degree;

    const std::string overDp = "sharding_configs._dp_as_optimizer_sharding";
    shardsOverDp = isSharded && shards == 1 && (!isAxis || settings.isOn(overDp));
    if (shards > 1)
      settings.warn(overDp, "the state is sharded over 'sharding_degree' ranks");
    if (shards > 1 || shardsOverDp)
      strategy["sharding"]["stage"] =
          isSharded ? settings.getCount("sharding_configs.stage", 1, 3) : 1;
    else
      for (const char *name : {"sharding", "sharding_configs.stage"})
        settings.warn(name, "'sharding_degree' is 1");
  }

  void translateMesh(std::optional<int64_t> numRanks, nlohmann::json &strategy) {
    bool needsDp = shardsOverDp || settings.isOn("localsgd") || settings.isOn("dgc");
    int64_t others = multiply({pp, shards, sep, mp}), taken = multiply({cp, ep});
    if (settings.isOn("auto") || settings.isOn("auto_search")) {
      strategy["auto"] = nlohmann::json::object();
      if (numRanks)
        strategy["auto"]["devices"] = *numRanks;
      if (infersDp && others * taken == 1 && !needsDp)
        return;
    }
    // Fleet finds the ranks of cp and ep among the replicas. Here they are axes beside them.
    int64_t fromShards = std::gcd(taken, shards), fromDp = taken / fromShards;
    if (infersDp)
      dp = inferDp(numRanks, others).value_or(fromDp);
    if (int64_t all = multiply({dp, others}); numRanks && all != *numRanks)
      throw Error("the degrees multiply to " + std::to_string(all) + " ranks, but " +
                  std::to_string(*numRanks) + " devices are given");
    if (dp % fromDp != 0)
      settings.fail(ep > 1 ? "hybrid_configs.ep_degree" : "hybrid_configs.cp_degree",
                    "cannot be honoured: 'ep_degree' times 'cp_degree' is " +
                        std::to_string(taken) + ", which must divide the " +
                        std::to_string(dp * shards) +
                        " ranks of 'dp_degree' times 'sharding_degree'");

    std::vector<std::string> axes;
    auto add = [&](const char *name, int64_t size, bool isNeeded = false) {
      if (size > 1 || isNeeded)
        axes.push_back(name + ("=" + std::to_string(size)));
    };
    add("dp", dp / fromDp, needsDp || (!infersDp && dp * others == 1));
    add("pp", pp);
    add("sharding", shards / fromShards, shards > 1);
    add("ep", ep);
    add("sep", sep * cp);
    add("mp", mp);
    if (!axes.empty())
      strategy["mesh"] = joinWith(axes, ",");
  }

  void translatePipeline(nlohmann::json &strategy) {
    if (int64_t count = settings.getCount("pipeline_configs.accumulate_steps", 1); count > 1)
      strategy["micro_batches"] = count;
    const std::string path = "pipeline_configs.schedule_mode";
    static const std::map<std::string, const char *> schedules = {
        {"1f1b", "1f1b"},       {"f-then-b", "gpipe"}, {"fthenb", "gpipe"},
        {"vpp", "interleaved"}, {"zbh1", "zb-h1"},     {"zbv", "zb-v"}};
    auto schedule = schedules.find(toLower(settings.get<std::string>(path)));
    if (schedule == schedules.end())
      settings.fail(path, "must be 1F1B, F-then-B, FThenB, VPP, ZBH1 or ZBV");
    if (pp == 1)
      for (const std::string &name : {std::string("pipeline"), path})
        settings.warn(name, "no 'pp_degree' is above 1, so there is one stage");
    else if (settings.isOn("pipeline") || settings.has(path))
      strategy["pipeline"]["schedule"] = schedule->second;
  }

private:
  /// Fleet takes 0 for 1.
  int64_t getDegree(const std::string &path) const {
    int64_t lowest = path == "hybrid_configs.dp_degree" ? -1 : 0;
    return std::max<int64_t>(settings.getCount(path, lowest, Mesh::maxRanks), 1);
  }

  int64_t getHybrid(const std::string &name) const { return getDegree("hybrid_configs." + name); }

  int64_t agree(int64_t known, const std::string &path) const {
    int64_t own = getDegree(path);
    if (own > 1 && known > 1 && own != known)
      settings.fail(path, "is " + std::to_string(own) + ", but another field gives that axis " +
                              std::to_string(known) + " ranks");
    return std::max(own, known);
  }

  int64_t agree(const std::string &name) const {
    return isSharded ? agree(getHybrid(name), "sharding_configs." + name) : getHybrid(name);
  }

  static int64_t multiply(std::initializer_list<int64_t> sizes) {
    int64_t product = 1;
    for (int64_t size : sizes)
      if (product *= size; product > Mesh::maxRanks)
        throw Error("the degrees multiply to more than the limit of " +
                    std::to_string(Mesh::maxRanks) + " ranks");
    return product;
  }

  /// A single process runs all ranks, and so says nothing about their number.
  std::optional<int64_t> inferDp(std::optional<int64_t> numRanks, int64_t others) const {
    std::optional<Launcher> launcher = numRanks ? std::nullopt : findLauncher();
    if (!numRanks && (!launcher || launcher->numProcesses == 1))
      return std::nullopt;
    int64_t all = numRanks ? *numRanks : launcher->numProcesses;
    if (all % others != 0)
      settings.fail(
          "hybrid_configs.dp_degree",
          "follows from the job's size, but the other degrees multiply to " +
              std::to_string(others) +
              (shards > 1 ? " with a 'sharding_degree' of " + std::to_string(shards) : "") +
              ", and " +
              (numRanks ? std::to_string(all) + " devices are given" : launcher->describe()));
    return all / others;
  }

  Settings &settings;
  bool isSharded, shardsOverDp = false;
  int64_t dp, pp, mp, sep, cp, ep, shards;
  bool infersDp;
};

} // namespace

void translateParallelism(Settings &settings, std::optional<int64_t> numRanks,
                          nlohmann::json &strategy) {
  Degrees degrees(settings);
  degrees.translateSharding(strategy);
  degrees.translateMesh(numRanks, strategy);
  degrees.translatePipeline(strategy);
  if (const char *seed = "tensor_parallel_configs.tensor_init_seed"; settings.isOn(seed))
    strategy["seed"] = settings.getCount(seed, 0);
}

} // namespace autopar::fleet
