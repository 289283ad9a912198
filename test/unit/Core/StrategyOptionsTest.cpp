#include "autopar/Strategy/Strategy.h"

#include "Support.h"

namespace autopar {
namespace {

const std::string training = "mesh: 'dp=4,tp=2' optimizer { type: 'sgd' momentum: 0.9 } ";

/// Also expects the result to read back from its printed form.
proto::Strategy parse(const std::string &text) {
  proto::Strategy strategy = parseStrategy(text, "plan");
  EXPECT_EQ(parseStrategy(printStrategy(strategy), "printed").DebugString(),
            strategy.DebugString());
  return strategy;
}

template <typename... Parts>
void expectRefusal(const std::string &text, const Parts &...parts) {
  EXPECT_THAT([&] { parseStrategy(text, "plan"); }, refuses(parts...)) << text;
}

TEST(StrategyOptions, ReadsListsBooleansAndIntegersFromJson) {
  EXPECT_EQ(
      printStrategy(parse(R"({"mesh": "dp=2", "micro_batches": 4.0,
      "optimizer": {"type": "sgd", "momentum": 0.5, "no_decay": "*.bias"},
      "recompute": {"auto": true, "memory_limit": 1e10, "modules": []},
      "gradient_merge": {"avg": false},
      "communication": {"bucket_bytes": 9223372036854775807, "dgc": {"sparsity": [0, 0.75]}}})")),
      R"({"communication":{"bucket_bytes":9223372036854775807,"dgc":{"rampup_begin_step":0,)"
      R"("rampup_step":1,"sparsity":[0.0,0.75]},"fp32_allreduce":true,)"
      R"("hierarchical_allreduce":false,"last_bucket_bytes":1048576,"nccl_comm_num":1},)"
      R"("cpu_features":"","cuda_arch":"","gradient_merge":{"avg":false,"k_steps":1},"layouts":{},)"
      R"("mesh":"dp=2","micro_batches":4,"optimizer":{"lr":0.001,"master_weights":true,)"
      R"("momentum":0.5,"no_decay":["*.bias"],"type":"sgd","weight_decay":0.0},)"
      R"("recompute":{"auto":true,"memory_limit":10000000000},"seed":0,)"
      R"("sequence_parallel":false,"target":"cpu","tf32":false})");
}

TEST(StrategyOptions, ATargetForEachPositionOnDp) {
  proto::Strategy strategy =
      parse(R"({"mesh": "pp=2,dp=3", "target": ["CUDA", "cpu", "cuda"], "tf32": true,
                "cpu_features": "+avx2"})");
  EXPECT_THAT(printStrategy(strategy), testing::HasSubstr(R"("target":["cuda","cpu","cuda"])"));
  EXPECT_TRUE(isMixed(strategy));
  for (int rank = 0; rank < 6; ++rank)
    EXPECT_EQ(isOnGpu(strategy, Mesh::parse(strategy.mesh()), rank), rank % 3 != 1);
  EXPECT_EQ(printStrategy(parse("mesh: 'dp=2' target: ['cuda', 'cuda']")),
            printStrategy(parse("mesh: 'dp=2' target: 'cuda'")));

  const std::string pair = "target: ['cuda', 'cpu'] ";
  expectRefusal(pair + "mesh: 'dp=3'", "'target' lists 2 devices", "mesh 'dp=3' has 3");
  expectRefusal(pair + "mesh: 'tp=2'", "mesh 'tp=2' has no such axis");
  expectRefusal(pair, "the strategy has no 'mesh'");
  expectRefusal("mesh: 'dp=2' target: ['cuda', 'gpu']", "unknown target[1] 'gpu'");
  expectRefusal(R"({"target": ["cuda", 1]})", "'target[1]' must be a string");
  expectRefusal(R"({"target": 1})", "'target' must be a string or a list");
  expectRefusal(pair + "mesh: 'dp=2' optimizer { type: 'sgd' momentum: 0.9 } "
                       "communication { dgc {} }",
                "cannot be used with both 'cpu' and 'cuda'");
}

TEST(StrategyOptions, RefusesJsonOfTheWrongType) {
  for (const char *value : {"1.5", "true", "\"2\"", "1e19", "-1e19", "9223372036854775808"})
    expectRefusal(std::string("{\"micro_batches\": ") + value + "}",
                  "'micro_batches' must be a whole number");
  expectRefusal(R"({"recompute": {"auto": 1}})", "'recompute.auto' must be true or false, not 1");
  expectRefusal(R"({"recompute": {"modules": {}}})", "'recompute.modules' must be a list");
  expectRefusal(R"({"recompute": {"modules": ["a", 2]}})", "modules[1]' must be a string");
  expectRefusal(R"({"communication": {"dgc": {"sparsity": ["a"]}}})", "[0]' must be a number");
}

TEST(StrategyOptions, ScalesTheLossForF16OrOnRequest) {
  auto complete = [](const std::string &text) { return parse(text).amp().ShortDebugString(); };
  EXPECT_EQ(complete(training + "amp {}"), R"(dtype: "bf16" level: "o1")");
  EXPECT_EQ(complete("amp { dtype: 'F16' level: 'O2' }"), R"(dtype: "f16" level: "o2")");
  std::string dynamic = " level: \"o1\" init_loss_scaling: 32768 use_dynamic_loss_scaling: true "
                        "incr_every_n_steps: 1000 incr_ratio: 2 decr_every_n_nan_or_inf: 2 "
                        "decr_ratio: 0.8";
  EXPECT_EQ(complete(training + "amp { dtype: 'f16' }"), "dtype: \"f16\"" + dynamic);
  EXPECT_EQ(complete(training + "amp { incr_ratio: 2 }"), "dtype: \"bf16\"" + dynamic);
  EXPECT_EQ(
      complete(training + "amp { use_dynamic_loss_scaling: false }"),
      R"(dtype: "bf16" level: "o1" init_loss_scaling: 32768 use_dynamic_loss_scaling: false)");
  for (std::string key :
       {"incr_every_n_steps", "incr_ratio", "decr_every_n_nan_or_inf", "decr_ratio"})
    expectRefusal(training + "amp { use_dynamic_loss_scaling: false " + key + ": 2 }", key,
                  "use_dynamic_loss_scaling");
}

TEST(StrategyOptions, LowersTheCaseOfOpsButNotOfPatterns) {
  proto::Amp amp = parse("amp { custom_white_list: 'Softmax' custom_black_varnames: 'W' }").amp();
  EXPECT_EQ(amp.custom_white_list(0), "softmax");
  EXPECT_EQ(amp.custom_black_varnames(0), "W");
  expectRefusal("amp { custom_white_list: ['dot', 'EXP'] custom_black_list: 'exp' }", "'exp'",
                "custom_white_list", "custom_black_list");
}

TEST(StrategyOptions, RecomputesInExactlyOneWay) {
  EXPECT_EQ(
      parse(training + "recompute { modules: 'h.*' auto: false }").recompute().ShortDebugString(),
      R"(modules: "h.*")");
  expectRefusal(training + "recompute { auto: false }", "'modules', 'checkpoints' and 'auto'");
  expectRefusal(training + "recompute { modules: 'a' checkpoints: 'b' }", "modules", "checkpoints");
  expectRefusal(training + "recompute { checkpoints: 'b' auto: true }", "checkpoints", "auto");
  expectRefusal(training + "recompute { auto: true }", "needs 'recompute.memory_limit'");
  expectRefusal(training + "recompute { modules: 'a' memory_limit: 1 }", "memory_limit", "auto");
}

TEST(StrategyOptions, ShardsOverTheShardingAxisOrElseOverDp) {
  EXPECT_EQ(parse(training + "sharding {}").sharding().ShortDebugString(), "stage: 1 degree: 4");
  EXPECT_EQ(parse("mesh: 'dp=2,fsdp=3' sharding { stage: 3 }").sharding().ShortDebugString(),
            "stage: 3 degree: 3 prefetch: 1");
  EXPECT_EQ(parse(training + "sharding { degree: 2 }").sharding().degree(), 2);
  expectRefusal(training + "sharding { degree: 8 }", "'sharding.degree' is 8", "axis 'dp'");
  expectRefusal(training + "sharding { stage: 2 prefetch: 1 }", "prefetch", "'sharding.stage' 3");
}

TEST(StrategyOptions, FillsInLocalSgdAndDgc) {
  proto::Strategy local = parse(training + "communication { local_sgd {} }");
  EXPECT_EQ(local.communication().local_sgd().ShortDebugString(), "k_steps: 1 begin_step: 1");
  EXPECT_EQ(local.communication().bucket_bytes(), 32 << 20);
  EXPECT_EQ(
      parse(training + "amp {} communication { dgc {} }").communication().dgc().ShortDebugString(),
      "sparsity: 0.999 rampup_begin_step: 0 rampup_step: 1");
}

TEST(StrategyOptions, NamesBothSidesOfAConflict) {
  auto with = [](const std::string &optimizer) {
    return "mesh: 'dp=2' optimizer { " + optimizer + " } ";
  };
  std::string local = "communication { local_sgd {} }", dgc = "communication { dgc {} }";
  expectRefusal(training + "communication { local_sgd {} dgc {} }", "local_sgd", "dgc");
  expectRefusal(with("type: 'lamb'") + local, "local_sgd", "'lamb'");
  expectRefusal(training + "sharding {} " + local, "local_sgd", "'sharding'");
  expectRefusal(with("type: 'lamb'") + dgc, "dgc", "'lamb'");
  expectRefusal(with("type: 'adam'") + dgc, "dgc", "'adam'");
  expectRefusal(with("type: 'sgd'") + dgc, "dgc", "momentum");
  expectRefusal(with("type: 'sgd' momentum: 0.9 clip_norm: 1") + dgc, "dgc", "clip_norm");
  expectRefusal(training + "amp { dtype: 'f16' } " + dgc, "dgc", "'amp' in 'f16'");
  expectRefusal(training + "amp { init_loss_scaling: 2 } " + dgc, "dgc", "loss scaling of 'amp'");
  expectRefusal(training + "sharding {} " + dgc, "dgc", "'sharding'");
}

TEST(StrategyOptions, RefusesWhatCannotApply) {
  for (std::string option :
       {"recompute { modules: 'a' }", "gradient_merge {}", "communication {}", "sharding {}",
        "sharding { stage: 2 }", "amp { init_loss_scaling: 8 }"})
    expectRefusal("mesh: 'dp=2' " + option, option.substr(0, option.find(' ')), "no 'optimizer'");
  for (std::string mesh : {"", "mesh: 'tp=2' "})
    for (const char *option :
         {"sharding {}", "communication { local_sgd {} }", "communication { dgc {} }"})
      expectRefusal(mesh + "optimizer { type: 'sgd' momentum: 0.9 } " + option, "needs a 'dp'",
                    "'sharding'");
  expectRefusal("mesh: 'micro=2'", "'micro' is reserved", "'micro_batches'");
  expectRefusal("mesh: 'dp=32' micro_batches: 65536", "'micro_batches' times the ranks");
  expectRefusal(training + "communication { ranks_per_machine: 3 }", "ranks_per_machine", "8");
  expectRefusal("communication { reduce_after: true }", "reduce_after", "the loss's own mean");
  expectRefusal(R"({"communication": {"no_scale": true}})", "no_scale", "the loss's own mean");
}

TEST(StrategyOptions, RefusesValuesOutOfRange) {
  for (const auto &[text, key] : std::vector<std::pair<std::string, std::string>>{
           {"micro_batches: 0", "'micro_batches'"},
           {"micro_batches: 65537", "from 1 to 65536"},
           {"amp { dtype: 'fp16' }", "did you mean 'f16'?"},
           {"amp { level: 'O3' }", "unknown amp level 'O3'"},
           {"amp { init_loss_scaling: 0.5 }", "'amp.init_loss_scaling'"},
           {"amp { init_loss_scaling: 1e39 }", "'amp.init_loss_scaling'"},
           {"amp { incr_every_n_steps: 0 }", "'amp.incr_every_n_steps'"},
           {"amp { decr_every_n_nan_or_inf: 0 }", "'amp.decr_every_n_nan_or_inf'"},
           {"amp { incr_ratio: 1 }", "'amp.incr_ratio'"},
           {"amp { decr_ratio: 1 }", "'amp.decr_ratio'"},
           {"recompute { modules: ' ' }", "'recompute.modules' has an empty entry"},
           {"recompute { auto: true memory_limit: 0 }", "'recompute.memory_limit'"},
           {"sharding { stage: 4 }", "'sharding.stage' must be a whole number from 1 to 3, not 4"},
           {"sharding { degree: 0 }", "'sharding.degree'"},
           {"sharding { stage: 3 prefetch: -1 }", "'sharding.prefetch'"},
           {"gradient_merge { k_steps: 0 }", "'gradient_merge.k_steps'"},
           {"communication { bucket_bytes: 0 }", "'communication.bucket_bytes'"},
           {"communication { last_bucket_bytes: -1 }", "'communication.last_bucket_bytes'"},
           {"communication { nccl_comm_num: 0 }", "'communication.nccl_comm_num'"},
           {"communication { ranks_per_machine: 0 }", "'communication.ranks_per_machine'"},
           {"communication { local_sgd { k_steps: 0 } }", "local_sgd.k_steps'"},
           {"communication { local_sgd { begin_step: -1 } }", "local_sgd.begin_step'"},
           {"communication { dgc { sparsity: [0.5, 1] } }", "dgc.sparsity'"},
           {"communication { dgc { rampup_begin_step: -1 } }", "dgc.rampup_begin_step'"},
           {"communication { dgc { rampup_step: 0 } }", "dgc.rampup_step'"},
       })
    expectRefusal(training + text, key);
}

TEST(StrategyOptions, CompletesThePipeline) {
  auto complete = [](const std::string &text) { return parse(text).pipeline().ShortDebugString(); };
  EXPECT_EQ(complete("mesh: 'pipe=2'"), R"(schedule: "1f1b" chunks: 1)");
  EXPECT_EQ(complete("mesh: 'pp=2' pipeline { schedule: 'ZB-V' }"),
            R"(schedule: "zb-v" chunks: 2)");
  EXPECT_EQ(complete("mesh: 'pp=2' pipeline { schedule: 'interleaved' cuts: [' a', 'b', 'c'] }"),
            R"(schedule: "interleaved" chunks: 2 cuts: "a" cuts: "b" cuts: "c")");
  EXPECT_EQ(complete("mesh: 'pp=1' micro_batches: 8192 pipeline { cuts: 'a' }"),
            R"(schedule: "1f1b" chunks: 1 cuts: "a")");
  EXPECT_FALSE(parse("mesh: 'pp=1' layouts { key: 'w' value: 'pp' }").has_pipeline());
}

TEST(StrategyOptions, RefusesAPipelineThatDoesNotFit) {
  auto with = [](const std::string &keys) { return "mesh: 'pp=4' pipeline { " + keys + " } "; };
  expectRefusal("pipeline {}", "'pipeline' needs a 'pp' axis, but the strategy has no 'mesh'");
  expectRefusal(training + "pipeline {}", "mesh 'dp=4,tp=2' has none");
  expectRefusal(with("schedule: 'zbv'"), "unknown pipeline schedule 'zbv'; did you mean 'zb-v'?");
  expectRefusal(with("chunks: 0"), "'pipeline.chunks' must be a whole number");
  expectRefusal(with("chunks: 2"), "'1f1b' needs 'pipeline.chunks' of 1, not 2", "'interleaved'");
  expectRefusal(with("schedule: 'zb-v' chunks: 1"), "of 2, not 1", "'zb-h1'");
  expectRefusal(with("schedule: 'interleaved' chunks: 1"), "2 or more", "'1f1b'");
  expectRefusal(with("cuts: ['a', 'b']"), "'pipeline.cuts' needs 3 names, not 2");
  expectRefusal(with("cuts: ['a', 'b', 'a']"), "names 'a' twice");
  expectRefusal(with("cuts: ['a', 'b', ' ']"), "'pipeline.cuts' has an empty entry");
  expectRefusal(with("schedule: 'interleaved' chunks: 257"), "at most 1024, not 4 x 257");
  expectRefusal(with("schedule: 'zb-v'") + "micro_batches: 2049", "at most 4096, not 2049 x 2");
  EXPECT_EQ(
      parse(with("schedule: 'interleaved' chunks: 256") + "micro_batches: 16").micro_batches(), 16);
  for (std::string entries : {"pp,_", "_,pipe%2"})
    expectRefusal(with("") + "layouts { key: 'w' value: '" + entries + "' }", "layout of 'w'",
                  "which is for stages");
}

TEST(StrategyOptions, SplitsTheSequenceOnlyOverATensorAxis) {
  EXPECT_TRUE(parse("mesh: 'model=2' sequence_parallel: true").sequence_parallel());
  expectRefusal("mesh: 'dp=2' sequence_parallel: true", "'sequence_parallel' needs a 'tp' axis");
}

TEST(StrategyOptions, TakesAFormOfContextParallelismOnlyWithItsAxis) {
  EXPECT_EQ(parse("mesh: 'cp=2' context_parallel: 'Ring'").context_parallel(), "ring");
  expectRefusal("mesh: 'dp=2' context_parallel: 'ring'", "'context_parallel' needs a 'sep' axis");
  expectRefusal("mesh: 'sep=2' context_parallel: 'head'", "context_parallel", "'heads'");
}

} // namespace
} // namespace autopar
