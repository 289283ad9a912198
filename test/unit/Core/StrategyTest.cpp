#include "autopar/Strategy/Strategy.h"

#include "Support.h"

namespace autopar {
namespace {

std::string reprint(std::string_view text) { return printStrategy(parseStrategy(text, "plan")); }

std::string completeOptimizer(const std::string &fields) {
  return parseStrategy("optimizer { " + fields + " }", "plan").optimizer().ShortDebugString();
}

void expectRefusals(std::initializer_list<std::pair<std::string, std::string>> cases) {
  for (const auto &test : cases)
    EXPECT_THAT([&] { reprint(test.first); }, refuses("plan: ", test.second)) << test.first;
}

TEST(Strategy, DefaultsToOneRankOnTheCpu) {
  const char *complete =
      R"({"cpu_features":"","cuda_arch":"","layouts":{},"mesh":"","micro_batches":1,)"
      R"("seed":0,"sequence_parallel":false,"target":"cpu","tf32":false})";
  EXPECT_EQ(reprint("{}"), complete);
  EXPECT_EQ(reprint(""), complete);
  EXPECT_EQ(reprint(R"({"optimizer": null})"), complete);
}

TEST(Strategy, JsonAndTextAgreeAndReadBack) {
  std::string json = reprint("\xEF\xBB\xBF{\"mesh\": \"dp = 2, tp=2\",\r\n"
                             R"("layouts": {"b": "_,mp", "a": "dp+tp"}, "target": "CPU",
                                "seed": 18446744073709551615,
                                "optimizer": {"type": "SGD", "lr": 1, "clip_norm": 0.1}})");
  EXPECT_EQ(
      json,
      R"({"cpu_features":"","cuda_arch":"","layouts":{"a":"dp+tp","b":"_,mp"},"mesh":"dp=2,tp=2",)"
      R"("micro_batches":1,)"
      R"("optimizer":{"clip_norm":0.1,"lr":1.0,"master_weights":true,"momentum":0.0,"type":"sgd",)"
      R"("weight_decay":0.0},"seed":18446744073709551615,"sequence_parallel":false,)"
      R"("target":"cpu","tf32":false})");
  EXPECT_EQ(reprint(json), json);
  EXPECT_EQ(reprint("# a comment\rmesh: 'dp=2'\r"), reprint("mesh: 'dp=2'"));
  EXPECT_EQ(reprint("\xEF\xBB\xBF# a comment\r\nmesh: 'dp=2,tp=2'\r\n"
                    "layouts { key: 'a' value: 'dp+tp' } layouts { key: 'b' value: '_,mp' }\r\n"
                    "seed: 18446744073709551615 optimizer { type: 'sgd' lr: 1 clip_norm: 0.1 }"),
            json);
}

TEST(Strategy, TextTakesSizesWithUnitsAndKeysInAnyCase) {
  for (std::string size : {"1610612736", "0x60000000", "1.5GiB", "1536 Mi", "'1.5 GiB'"})
    EXPECT_EQ(reprint("Auto { MEMORY_LIMIT: " + size + " devices: 2 } # memory_limit: 80G"),
              reprint(R"({"auto": {"memory_limit": 1610612736, "devices": 2}})"));
  EXPECT_EQ(reprint("target: 'cuda' TF32: TRUE"), reprint("target: 'cuda' tf32: true"));
  expectRefusals({
      {"auto {\nmemory_limit: 80G }", "line 2: 'memory_limit' is '80G', which may count"},
      {"mesh: 'dp=4' Mesh: 'dp=2'", "mesh"},
  });
}

TEST(Strategy, FillsInTorchDefaults) {
  EXPECT_EQ(completeOptimizer("type: 'sgd'"),
            R"(type: "sgd" lr: 0.001 momentum: 0 weight_decay: 0 master_weights: true)");
  EXPECT_EQ(completeOptimizer("type: 'adam' beta1: 0"),
            R"(type: "adam" lr: 0.001 beta1: 0 beta2: 0.999 eps: 1e-08 weight_decay: 0 )"
            "master_weights: true");
  EXPECT_EQ(completeOptimizer("type: 'AdamW' lr: 0"),
            R"(type: "adamw" lr: 0 beta1: 0.9 beta2: 0.999 eps: 1e-08 weight_decay: 0.01 )"
            "master_weights: true");
  EXPECT_EQ(completeOptimizer("type: 'LAMB'"),
            R"(type: "lamb" lr: 0.001 beta1: 0.9 beta2: 0.999 eps: 1e-08 weight_decay: 0 )"
            "master_weights: true");
}

TEST(Strategy, SuggestsForUnknownKeysAndWords) {
  expectRefusals({
      {R"({"mseh": "dp=2"})", "unknown key 'mseh'; did you mean 'mesh'?"},
      {R"({"optimizer": {"betta1": 0}})", "'optimizer.betta1'; did you mean 'beta1'?"},
      {"\nmseh: 'dp=2'", "line 2: unknown key 'mseh'; did you mean 'mesh'?"},
      {"optimizer { esp: 1 }", "'optimizer.esp'; did you mean 'eps'?"},
      {"optimizer { type: 'adamm' }", "'adamm'; did you mean 'adam'?"},
      {"target: 'gpu'", "unknown target 'gpu'"},
  });
}

TEST(Strategy, RefusesKeysThatCannotApply) {
  expectRefusals({
      {R"({"cluster": {"machines": 2}})", "'cluster' must be a string"},
      {"auto { algorithm: 'mcm' }", "did you mean 'mcmc'?"},
      {"auto { devices: 0 }", "'auto.devices'"},
      {"mesh: 'dp=2' auto { devices: 4 }", "'auto.devices' is 4, but mesh 'dp=2' has 2 ranks"},
      {"optimizer { type: 'sgd' } communication { local_sgd {} } auto {}", "give a 'mesh'"},
      {"cuda_arch: 'sm_90'", "'cuda_arch' is for the target 'cuda'"},
      {"tf32: true", "'tf32' is for the target 'cuda'"},
      {"target: 'cuda' cpu_features: '+avx'", "'cpu_features' is for the target 'cpu'"},
      {"target: 'cuda' cuda_arch: 'sm90'", "'sm_90'"},
  });
}

TEST(Strategy, RefusesMalformedText) {
  expectRefusals({
      {R"({"mesh": "dp=2")", "invalid JSON"},
      {"[]", "a strategy must be an object"},
      {std::string(100'000, '['), "the limit of 64 levels"},
      {R"({"mesh": 2})", "'mesh' must be a string, not 2"},
      {R"({"seed": -1})", "'seed' must be a whole number"},
      {R"({"seed": 1.5})", "'seed' must be a whole number"},
      {R"({"optimizer": "adam"})", "'optimizer' must be an object"},
      {R"({"optimizer": {"lr": "0.1"}})", "'optimizer.lr' must be a number"},
      {R"({"optimizer": {"lr": NaN}})", "near key 'optimizer.lr'"},
      {R"({"optimizer": {"lr": 1e999}})", "near key 'optimizer.lr'"},
      {R"({"layouts": {"w": ["tp"]}})", "'layouts.w' must be a string, not an array"},
      {R"({"mesh": "", "mesh": ""})", "'mesh' appears twice"},
      {R"({"layouts": {"w": "_", "w": "_"}})", "'layouts.w' appears twice"},
      {"layouts { key: 'w' value: '_' } layouts { key: 'w' value: '' }", "'layouts.w' appears"},
      {"seed: 1 seed: 2", "seed"},
      {"mesh: ", "line 1"},
  });
}

TEST(Strategy, RefusesBadOptimizers) {
  expectRefusals({
      {"optimizer { lr: 1 }", "'optimizer.type' is missing"},
      {"optimizer { type: 'sgd' lr: -0.5 }",
       "'optimizer.lr' must be a finite number of at least 0"},
      {"optimizer { type: 'sgd' lr: nan }", "not nan"},
      {"optimizer { type: 'sgd' weight_decay: inf }", "'optimizer.weight_decay'"},
      {"optimizer { type: 'sgd' clip_norm: 0 }", "'optimizer.clip_norm'"},
      {"optimizer { type: 'sgd' eps: 1 }", "'sgd' takes no 'eps'"},
      {"optimizer { type: 'adam' momentum: 0 }", "'adam' takes no 'momentum'"},
      {"optimizer { type: 'adam' beta2: 1 }", "'optimizer.beta2'"},
  });
}

TEST(Strategy, ChecksLayoutsAgainstTheMesh) {
  auto withLayout = [](const std::string &entries) {
    return R"({"mesh": "tp=2,x=1", "layouts": {"*.c_fc": ")" + entries + "\"}}";
  };
  expectRefusals({
      {R"({"mesh": "dp=0"})", "'dp'"},
      {withLayout("_,tq"), "'*.c_fc': unknown axis 'tq' in mesh 'tp=2,x=1'; did you mean 'tp'?"},
      {withLayout("tp,mp"), "'*.c_fc': 'tp,mp' uses axis 'mp' twice"},
      {withLayout("x+x"), "uses axis 'x' twice"},
      {withLayout("tp,"), "empty entry"},
      {withLayout("tp+_"), "unknown axis '_'"},
  });
}

} // namespace
} // namespace autopar
