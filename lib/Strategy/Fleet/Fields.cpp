// Fleet's fields, sorted by what becomes of them. docs/fleet.md has the same in words.

#include "Fields.h"

#include "autopar/Support/Text.h"

namespace autopar::fleet {

const char *const noServers = "autopar has no parameter servers";

namespace {

using enum Field::Shape;
using enum Field::Treatment;

struct Table {
  /// A field of the list is a switch that is off by default, unless it says otherwise.
  void add(const std::string &prefix, std::initializer_list<Field> list) {
    for (Field field : list) {
      field.path = prefix + field.path;
      field.treatment = treatment;
      field.reason = reason;
      fields[toLower(field.path)] = std::move(field);
    }
  }

  void addSections(const std::string &prefix, std::initializer_list<const char *> names) {
    for (const char *name : names)
      add(prefix, {{name, false, Section}});
  }

  /// These two say what becomes of the fields that are added next.
  void warn(const char *why) { std::tie(treatment, reason) = std::pair(Warned, why); }
  void refuse(const char *why) { std::tie(treatment, reason) = std::pair(Refused, why); }

  std::map<std::string, Field> fields;
  Field::Treatment treatment = Translated;
  const char *reason = "";
};

// clang-format off

void addTranslated(Table &table) {
  // Paddle's default for a_sync is true, but only a job with parameter servers reads it.
  table.add("", {{"amp"}, {"recompute"}, {"gradient_merge"}, {"localsgd"}, {"dgc"}, {"lamb"},
                 {"pipeline"}, {"sharding"}, {"tensor_parallel"}, {"auto"}, {"auto_search"},
                 {"a_sync"}, {"fp16_allreduce"}, {"fuse_all_reduce_ops", true},
                 {"fuse_grad_size_in_MB", 32}, {"last_comm_group_size_MB", 1.0},
                 {"nccl_comm_num", 1}, {"use_hierarchical_allreduce"},
                 {"hierarchical_allreduce_inter_nranks", 1}});
  table.addSections("", {"a_sync_configs"});
  table.add("hybrid_configs.", {{"dp_degree", -1}, {"mp_degree", 1}, {"pp_degree", 1},
                                {"sharding_degree", 1}, {"sep_degree", 1}, {"cp_degree", 1},
                                {"ep_degree", 1}});
  table.add("sharding_configs.", {{"stage", 1}, {"sharding_degree", 8}, {"dp_degree", 1},
                                  {"mp_degree", 1}, {"pp_degree", 1},
                                  {"gradient_merge_acc_step", 1}, {"_dp_as_optimizer_sharding"}});
  table.add("tensor_parallel_configs.", {{"tensor_parallel_degree", 1}, {"tensor_init_seed", -1}});
  table.add("pipeline_configs.", {{"accumulate_steps", 1}, {"schedule_mode", "1F1B"}});
  table.add("amp_configs.", {{"use_pure_fp16"}, {"use_pure_bf16"}, {"use_optimizer_fp16"},
                             {"init_loss_scaling", 32768.0}, {"use_dynamic_loss_scaling", true},
                             {"incr_every_n_steps", 1000}, {"incr_ratio", 2.0},
                             {"decr_every_n_nan_or_inf", 2}, {"decr_ratio", 0.8},
                             {"custom_white_list", "", List}, {"custom_black_list", "", List},
                             {"custom_black_varnames", "", List}});
  table.add("recompute_configs.", {{"checkpoints", "", List}});
  table.add("gradient_merge_configs.", {{"k_steps", 1}, {"avg", true}});
  table.add("localsgd_configs.", {{"k_steps", 1}, {"begin_step", 1}});
  table.add("dgc_configs.", {{"rampup_begin_step", 0}, {"rampup_step", 1}, {"sparsity", 0.0, List}});
  table.add("lamb_configs.", {{"lamb_weight_decay", 0.01}, {"exclude_from_weight_decay", "", List}});
  table.add("build_strategy.", {{"reduce_strategy", 0}});
}

void addRefused(Table &table) {
  table.refuse(noServers);
  table.add("", {{"adam_d2sum"}, {"is_fl_ps_mode"}, {"with_coordinator"}});
  table.addSections("", {"downpour_table_param", "fs_client_param", "trainer_desc_configs"});
  table.refuse("autopar has only the mode COLLECTIVE");
  table.add("", {{"mode", "COLLECTIVE", Word}});
  table.refuse("autopar has no LARS; the nearest is 'lamb'");
  table.add("", {{"lars"}});
  table.refuse("local SGD has a fixed period here; use 'localsgd'");
  table.add("", {{"adaptive_localsgd"}});
  table.refuse("autopar neither prunes nor quantises weights");
  table.add("", {{"asp"}, {"qat"}});
  table.refuse("the gradient is that of the global batch's loss; leave the field at \"avg\", and "
               "scale the loss itself");
  table.add("gradient_scale_configs.", {{"scale_strategy", "avg"}});
}

/// What autopar does in any case, or has another key for.
void addSuperseded(Table &table) {
  table.warn("batch statistics are always those of the global batch");
  table.add("", {{"sync_batch_norm"}});
  table.warn("the compiler always finds the unused parameters");
  table.add("", {{"find_unused_parameters"}});
  table.warn("the compiler always completes the layouts that are given");
  table.add("", {{"semi_auto"}});
  table.warn("autopar has no guarded regions, and 'amp' applies to the whole model");
  table.add("amp_configs.", {{"use_fp16_guard", true}});
  table.warn("a step takes the global batch, whose size divided by the data-parallel ranks and by "
             "'accumulate_steps' is that of a micro-batch");
  table.add("pipeline_configs.", {{"micro_batch_size", 1}});
  table.warn("a step takes the global batch, unless the trainer is given batches=\"local\"");
  table.add("", {{"split_data", true}});
  table.add("hybrid_configs.mp_configs.", {{"need_broadcast_data", true}});
  table.warn("in Fleet it is the script that accumulates; here set 'gradient_merge'");
  table.add("hybrid_configs.sharding_configs.", {{"accumulate_steps", 1}});
  table.warn("the other degrees determine it");
  table.add("hybrid_configs.", {{"moe_sharding_degree", 1}, {"cp_sharding_degree", 1}});
  table.add("sharding_configs.", {{"hybrid_dp"}});
  table.warn("the replicas of a weight never drift apart");
  table.add("hybrid_configs.mp_configs.", {{"sync_param", true}, {"sync_grad"}, {"sync_moment"},
                                           {"sync_mode", "broadcast"}});
  table.add("hybrid_configs.pp_configs.", {{"sync_param"}, {"sync_moment"},
                                           {"sync_mode", "broadcast"}});
  table.warn("the loss's own mean scales the gradients");
  table.add("gradient_scale_configs.", {{"scale_gradient"}});
  table.add("hybrid_configs.pp_configs.", {{"delay_scale_loss"}});
  table.add("hybrid_configs.sharding_configs.", {{"use_reduce_avg", true}});
  table.warn("autopar lacks that schedule; choose another with its key 'pipeline'");
  table.add("hybrid_configs.pp_configs.", {{"use_dualpipev"}, {"best_unbalanced_scheduler"},
                                           {"forward_backward_overlap_scheduler"}});
  table.warn("autopar's key 'target' says which ranks are CPUs and which GPUs");
  table.add("", {{"heter_ccl_mode"}});
  table.warn("it is the launcher that restarts a job");
  table.add("", {{"elastic"}});
}

/// What changes only time and memory, or nothing without a switch that is refused.
void addTuning(Table &table) {
  table.warn("nothing is offloaded to the host, so see the report's peak_bytes");
  table.add("recompute_configs.", {{"enable_offload"}, {"checkpoint_shape", 0, List}});
  table.add("sharding_configs.", {{"optimize_offload"}});
  table.add("hybrid_configs.pp_configs.", {{"enable_offload_queue"}});
  table.add("hybrid_configs.sharding_configs.", {{"offload_opt_buffer_size", -1}});
  table.warn("autopar has no such algorithm");
  table.addSections("", {"lars_configs", "adaptive_localsgd_configs", "qat_configs"});

  table.warn("autopar arranges kernels, buffers and communication by itself");
  table.add("", {{"sync_nccl_allreduce", true}, {"calc_comm_same_stream"}, {"fuse_grad_merge"},
                 {"fuse_grad_size_in_TFLOPS", 50.0}, {"fuse_grad_size_in_num", 8},
                 {"without_graph_optimization", true}, {"cudnn_exhaustive_search"},
                 {"cudnn_batchnorm_spatial_persistent"}, {"conv_workspace_size_limit", 512}});
  table.addSections("", {"build_strategy", "execution_strategy"});
  table.add("recompute_configs.", {{"enable_tuning"}});
  table.addSections("recompute_configs.", {"refined_ops_patterns"});
  table.add("pipeline_configs.", {{"p2p_cache_shape", true}, {"enable_partial_send_recv", true}});
  table.add("sharding_configs.", {{"sharding_segment_strategy", "segment_broadcast_MB"},
                                  {"segment_broadcast_MB", 32.0}, {"segment_anchors", "", List},
                                  {"pp_allreduce_in_optimize"}, {"optimize_cast"},
                                  {"enable_tuning"}, {"use_calc_stream"}});
  table.add("hybrid_configs.", {{"enable_optimizer_timer"}, {"split_norm_comm"}});
  table.add("hybrid_configs.mp_configs.", {{"mp_async_allreduce"}, {"mp_skip_c_identity"},
                                           {"mp_fused_linear_param_grad_add"},
                                           {"recompute_allgather"}, {"sp_async_reduce_scatter"}});
  table.add("hybrid_configs.pp_configs.", {{"dp_comm_overlap"}, {"sharding_comm_overlap"},
                                           {"overlap_p2p_comm"}, {"use_batch_p2p_comm", true},
                                           {"release_gradients"}, {"clear_every_step_cache"},
                                           {"enable_dynamic_shape"}, {"enable_timer"},
                                           {"profiling"}});
  table.add("hybrid_configs.sharding_configs.", {{"tensor_fusion"}, {"comm_overlap"},
                                                 {"split_param"}, {"fuse_optimizer", true},
                                                 {"comm_buffer_size_MB", 256},
                                                 {"release_gradients"}, {"free_grads_in_comm"},
                                                 {"enable_fuse_optimizer_states"}});
  table.warn("NCCL is tuned through its own environment variables");
  table.addSections("hybrid_configs.",
                    {"mp_configs.nccl_config", "pp_configs.coll_nccl_config",
                     "pp_configs.p2p_nccl_config", "pp_configs.shared_nccl_config",
                     "sharding_configs.nccl_config", "sharding_configs.check_nccl_config",
                     "dp_configs", "sep_configs", "ep_configs", "cp_configs", "dp_sep_configs",
                     "dp_cp_configs", "cp_mp_configs", "pp_tp_configs", "cp_sharding_configs",
                     "moe_sharding_configs", "default_comm_group_configs"});
}

// clang-format on

} // namespace

const std::map<std::string, Field> &getFields() {
  static const std::map<std::string, Field> fields = [] {
    Table table;
    for (auto add : {addTranslated, addRefused, addSuperseded, addTuning})
      add(table);
    return std::move(table.fields);
  }();
  return fields;
}

} // namespace autopar::fleet
