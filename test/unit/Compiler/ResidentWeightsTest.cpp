#include "Mlp.h"
#include "autopar/Compiler/Compiler.h"
#include "autopar/Runtime/Trainer.h"
#include "autopar/Strategy/Strategy.h"

#include <gtest/gtest.h>

namespace autopar::test {
namespace {

/// The losses before and after an embedder sets the first rank's shard of a weight, and no other.
std::pair<float, float> evaluateAroundAWrite(const std::string &isResident) {
  proto::Strategy strategy =
      parseStrategy("mesh: 'dp=2' optimizer { type: 'sgd' } sharding { stage: 1 } "
                    "amp { level: 'O2' resident_weights: " +
                        isResident + " }",
                    "the test");
  auto executable = std::make_shared<LoadedExecutable>(compile({mlp, "mlp"}, strategy), "mlp");
  EXPECT_EQ(executable->getAllState().size() - executable->getState().size(),
            isResident == "true" ? 2 : 0);
  std::vector<float> numbers(96, 0.25F);
  Shape up = {8, 12}, down = {12, 8}, x = {4, 8};
  auto make = [&](const char *name, const Shape &shape) {
    return NamedTensor{name, makeTensor(numbers.data(), getHostType(proto::F32), shape)};
  };
  std::array weights{make("up", up), make("down", down)};
  std::vector batch{make("x", x)};
  Trainer trainer(executable, {{.transport = "threads"}}, weights, UnknownWeights::Refuse);
  auto evaluate = [&] {
    Outputs outputs;
    trainer.evaluate(batch, outputs);
    return *static_cast<const float *>(outputs.getTensors().front().tensor.data);
  };
  float before = evaluate();
  trainer.withRanks([](LocalRanks &ranks) {
    ranks.getExecutors().front()->fillState(
        1, [](std::byte *shard) { std::fill_n(reinterpret_cast<float *>(shard), 48, -2.0F); });
  });
  return {before, evaluate()};
}

TEST(ResidentWeights, FollowAWeightThatOneRankSets) {
  std::pair<float, float> losses = evaluateAroundAWrite("true");
  EXPECT_NE(losses.first, losses.second);
  EXPECT_EQ(losses, evaluateAroundAWrite("false"));
}

} // namespace
} // namespace autopar::test
