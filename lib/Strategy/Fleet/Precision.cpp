#include "Settings.h"

#include "autopar/Support/Text.h"

#include <nlohmann/json.hpp>
#include <set>

namespace autopar::fleet {

/// The names that the `amp` pass would not know, or would take for another op. It refuses those
/// that are left and that it does not know.
static std::string translateOp(const std::string &name) {
  static const std::map<std::string, std::string> names = [] {
    const std::map<std::string, std::string> lists = {
        {"matmul",
         "mul matmul_v2 linear linear_v2 einsum fc fused_gemm_epilogue fused_feedforward"},
        {"conv2d", "depthwise_conv2d conv3d_transpose"},
        {"sdpa", "flash_attn fused_attention memory_efficient_attention"},
        {"embedding", "lookup_table lookup_table_v2 c_embedding"},
        {"log", "log2 log10"},
        {"scan", "cumprod"},
        {"softmax", "softmin fused_softmax_mask fused_softmax_mask_upper_triangle"},
        {"cross_entropy", "softmax_with_cross_entropy c_softmax_with_cross_entropy "
                          "cross_entropy_with_softmax cross_entropy2"},
        {"reduce", "sum mean max min reduce_sum reduce_mean reduce_max reduce_min"},
        {"prod", "reduce_prod"},
        {"vector_norm", "dist p_norm pnorm frobenius_norm"},
        {"pool", "pool2d pool3d max_pool2d_with_index"},
        {"batch_norm", "batch_norm_ sync_batch_norm"},
        {"mul", "elementwise_mul multiply"},
        {"div", "elementwise_div divide"},
        {"sub", "elementwise_sub subtract"},
        {"max", "elementwise_max maximum"},
        {"min", "elementwise_min minimum"},
        {"select", "where"},
        {"silu", "swish"},
        {"hard_swish", "hardswish"},
        {"hard_sigmoid", "hardsigmoid"},
        {"argmax", "arg_max"},
        {"argmin", "arg_min"},
        {"sort", "argsort"},
        {"top_k", "topk"},
        {"reshape", "reshape2"},
        {"transpose", "transpose2"}};
    std::map<std::string, std::string> result;
    for (const auto &[own, list] : lists)
      for (std::string_view paddles : split(list, ' '))
        result.emplace(paddles, own);
    return result;
  }();
  auto found = names.find(toLower(trim(name)));
  return found == names.end() ? name : found->second;
}

/// Whether it is on Paddle's own lists, and here a formula of several ops or no op at all.
static bool hasNoCounterpart(const std::string &name) {
  static constexpr std::string_view names =
      "bicubic_interp_v2 bilinear_interp_v2 linear_interp_v2 nearest_interp_v2 trilinear_interp_v2 "
      "c_softmax_with_multi_label_cross_entropy erfinv fake_quantize_dequantize_abs_max "
      "fake_quantize_dequantize_moving_average_abs_max hsigmoid_loss huber_loss log_loss "
      "margin_cross_entropy reciprocal renorm sigmoid_cross_entropy_with_logits square tanh_shrink "
      "triplet_margin_loss";
  return std::ranges::count(split(names, ' '), toLower(trim(name))) > 0;
}

void translateAmp(Settings &settings, nlohmann::json &strategy) {
  if (!settings.isEnabled("amp"))
    return;
  const std::string prefix = "amp_configs.";
  settings.refuse(prefix + "use_optimizer_fp16", "the optimizer's state is always f32");
  bool isF16 = settings.isOn(prefix + "use_pure_fp16");
  bool isBf16 = !isF16 && settings.isOn(prefix + "use_pure_bf16");
  if (isF16)
    settings.warn(prefix + "use_pure_bf16", "as in Fleet, 'use_pure_fp16' takes precedence");
  nlohmann::json &amp = strategy["amp"];
  amp = {{"dtype", isBf16 ? "bf16" : "f16"}, {"level", isF16 || isBf16 ? "O2" : "O1"}};

  settings.copy("amp_configs", {"init_loss_scaling", "use_dynamic_loss_scaling"}, amp);
  for (const char *name :
       {"incr_every_n_steps", "incr_ratio", "decr_every_n_nan_or_inf", "decr_ratio"})
    if (settings.get<bool>(prefix + "use_dynamic_loss_scaling"))
      settings.copy("amp_configs", {name}, amp);
    else
      settings.warn(prefix + name, "'use_dynamic_loss_scaling' is false");

  for (const char *list : {"custom_white_list", "custom_black_list"}) {
    std::set<std::string> ops;
    std::vector<std::string> dropped;
    for (const std::string &name : settings.getList<std::string>(prefix + list))
      if (hasNoCounterpart(name))
        dropped.push_back(quote(name));
      else
        ops.insert(translateOp(name));
    if (!dropped.empty())
      settings.warn(prefix + list, "its other names apply, but autopar has no single op for " +
                                       joinWith(dropped, ", "));
    if (!ops.empty())
      amp[list] = ops;
  }
  if (const char *list = "custom_black_varnames"; settings.isOn(prefix + list))
    amp[list] = settings.getList<std::string>(prefix + list);
}

} // namespace autopar::fleet
