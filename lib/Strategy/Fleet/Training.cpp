// The fields about the backward pass, the reduction of gradients and the update.

#include "Settings.h"

#include "autopar/Sharding/Mesh.h"
#include "autopar/Support/Text.h"

#include <nlohmann/json.hpp>

namespace autopar::fleet {

/// Paddle calls an op's result `linear_0.tmp_1` or `tmp_7`, and a saved program has no such names.
static bool isTemporary(const std::string &name) {
  return matchesPattern("tmp_[0-9]*", name) || matchesPattern("*.tmp_[0-9]*", name);
}

static void translateRecompute(Settings &settings, nlohmann::json &strategy) {
  if (!settings.isEnabled("recompute"))
    return;
  const std::string path = "recompute_configs.checkpoints";
  std::vector<std::string> names = settings.getList<std::string>(path);
  if (names.empty())
    settings.warn("recompute", "the file has no checkpoints; name modules in autopar's key "
                               "'recompute'");
  else if (std::ranges::any_of(names, isTemporary))
    for (const std::string &name : {std::string("recompute"), path})
      settings.warn(name, "the checkpoints are Paddle's temporary variables, which a program does "
                          "not keep; name modules instead, such as 'layers.*'");
  else
    strategy["recompute"]["checkpoints"] = names;
}

static void translateGradientMerge(Settings &settings, nlohmann::json &strategy) {
  if (settings.isEnabled("gradient_merge")) {
    settings.copy("gradient_merge_configs", {"avg"}, strategy["gradient_merge"]);
    strategy["gradient_merge"]["k_steps"] = settings.getCount("gradient_merge_configs.k_steps", 1);
  }
  const std::string path = "sharding_configs.gradient_merge_acc_step";
  if (!settings.isOn("sharding") || !settings.isOn(path))
    return;
  if (settings.get<int64_t>("sharding_configs.pp_degree") > 1)
    settings.warn(path, "as in Fleet, a pipeline accumulates over 'accumulate_steps'");
  else if (settings.isOn("gradient_merge"))
    settings.fail(path, "cannot be used with 'gradient_merge': keep one of them");
  else
    strategy["gradient_merge"]["k_steps"] = settings.getCount(path, 1);
}

static void translateLamb(Settings &settings, nlohmann::json &strategy) {
  if (!settings.isEnabled("lamb"))
    return;
  nlohmann::json &optimizer = strategy["optimizer"];
  optimizer = {{"type", "lamb"},
               {"weight_decay", settings.get<double>("lamb_configs.lamb_weight_decay")}};
  // Fleet compares the ends of names.
  for (const std::string &end :
       settings.getList<std::string>("lamb_configs.exclude_from_weight_decay"))
    optimizer["no_decay"].push_back("*" + end);
}

static void translateBuckets(Settings &settings, nlohmann::json &keys) {
  const std::string size = "fuse_grad_size_in_MB", last = "last_comm_group_size_MB";
  if (!settings.get<bool>("fuse_all_reduce_ops")) {
    keys["bucket_bytes"] = keys["last_bucket_bytes"] = 1;
    for (const std::string &path : {size, last})
      settings.warn(path, "'fuse_all_reduce_ops' is false");
    return;
  }
  if (settings.isOn(size))
    keys["bucket_bytes"] = std::max<int64_t>(settings.getCount(size, 0) << 20, 1);
  if (!settings.isOn(last))
    return;
  double megabytes = settings.get<double>(last);
  if (megabytes < 0 || megabytes > INT32_MAX)
    settings.fail(last, "must be at least 0 and below 2^31");
  keys["last_bucket_bytes"] = std::max<int64_t>(static_cast<int64_t>(megabytes * 0x1p20), 1);
}

static void translateCommunication(Settings &settings, nlohmann::json &strategy) {
  nlohmann::json keys;
  translateBuckets(settings, keys);
  if (!settings.isOn("amp"))
    settings.refuse("fp16_allreduce", "gradients travel in 16 bits only under 'amp'");
  else if (settings.isOn("fp16_allreduce"))
    keys["fp32_allreduce"] = false;
  if (settings.isOn("nccl_comm_num"))
    keys["nccl_comm_num"] = settings.getCount("nccl_comm_num", 1);
  if (settings.isOn("use_hierarchical_allreduce"))
    keys["hierarchical_allreduce"] = true;
  if (const char *path = "hierarchical_allreduce_inter_nranks"; settings.isOn(path)) {
    int64_t ranks = settings.getCount(path, 1);
    if (strategy.contains("auto") || ranks <= Mesh::parse(strategy.value("mesh", "")).getNumRanks())
      keys["ranks_per_machine"] = ranks;
    else
      settings.warn(path, "the job has fewer ranks");
  }

  if (settings.isEnabled("localsgd"))
    settings.copy("localsgd_configs", {"k_steps", "begin_step"}, keys["local_sgd"]);
  if (settings.isEnabled("dgc")) {
    settings.copy("dgc_configs", {"rampup_begin_step", "rampup_step"}, keys["dgc"]);
    if (settings.isOn("dgc_configs.sparsity"))
      keys["dgc"]["sparsity"] = settings.getList<double>("dgc_configs.sparsity");
  }
  if (!keys.is_null())
    strategy["communication"] = std::move(keys);

  // 0 is an all-reduce, 1 a reduction and a broadcast, and 2 nothing.
  if (const char *path = "build_strategy.reduce_strategy"; settings.getCount(path, 0, 2) == 2)
    settings.refuse(path, "the replicas always add their gradients");
  else
    settings.warn(path, "autopar's key 'sharding' divides the update among the replicas");
}

void translateTraining(Settings &settings, nlohmann::json &strategy) {
  translateRecompute(settings, strategy);
  translateGradientMerge(settings, strategy);
  translateLamb(settings, strategy);
  translateCommunication(settings, strategy);
}

} // namespace autopar::fleet
