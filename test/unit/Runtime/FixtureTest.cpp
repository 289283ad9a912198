// Executables that an earlier version wrote, and that every later one must open and run.

#include "TestSupport.h"
#include "autopar/Core/Executable.h"
#include "autopar/Core/File.h"
#include "autopar/Runtime/Trainer.h"
#include "autopar/Support/Host.h"

namespace autopar::test {
namespace {

struct Fixture {
  std::string name, mesh;
  int numMicroBatches;
  /// From the same model, weights and batches in PyTorch, in f64.
  std::vector<float> losses;
};

void PrintTo(const Fixture &fixture, std::ostream *stream) { *stream << fixture.name; }

class ExecutableV1Test : public testing::TestWithParam<Fixture> {
protected:
  static std::shared_ptr<LoadedExecutable> open() {
    std::string path = FIXTURES "/executable-v1/" + GetParam().name + ".apx";
    return std::make_shared<LoadedExecutable>(parseExecutable(readFile(path), path), path);
  }

  static Array<float> makeWeight(int rows, int multiplier) {
    Array<float> weight = makeFloats({rows, 4}, {});
    for (int i = 0; i < rows * 4; ++i)
      weight.values.push_back(static_cast<float>(i * multiplier % 11 - 5) / 8);
    return weight;
  }

  static Array<int64_t> makeIds(int shift) {
    Array<int64_t> ids = makeIntegers({6, 4}, {});
    for (int i = 0; i < 24; ++i)
      ids.values.push_back((i * i + shift) % 7);
    return ids;
  }
};

TEST_P(ExecutableV1Test, OpensOnAnyMachine) {
  std::shared_ptr<LoadedExecutable> executable = open();
  EXPECT_EQ(executable->getMesh().str(), GetParam().mesh);
  EXPECT_EQ(executable->getNumMicroBatches(), GetParam().numMicroBatches);
  std::map<std::string, Shape> parameters;
  for (const TensorSpec &spec : executable->getState())
    if (spec.role == proto::Tensor::PARAMETER)
      parameters[spec.getName()] = spec.shape;
  EXPECT_THAT(parameters, testing::ElementsAre(testing::Pair("mix.weight", Shape{4, 4}),
                                               testing::Pair("tokens.weight", Shape{7, 4})));
  EXPECT_EQ(executable->getMessage().kernels().architecture(), "x86_64");
  EXPECT_THAT(executable->getMessage().kernels().cpu_features(), testing::IsEmpty());
}

TEST_P(ExecutableV1Test, TrainsToTheRecordedLosses) {
  if (getHostArchitecture() != "x86_64")
    GTEST_SKIP() << "the kernels are for x86-64";
  Array<float> tokens = makeWeight(7, 3), mix = makeWeight(4, 7);
  NamedTensor weights[] = {{"tokens.weight", tokens.getTensor()}, {"mix.weight", mix.getTensor()}};
  Trainer trainer(open(), {}, weights, UnknownWeights::Refuse);
  Outputs outputs;
  std::vector<float> losses;
  for (int step = 0; step < std::ssize(GetParam().losses); ++step) {
    Array<int64_t> ids = makeIds(step), labels = makeIds(step + 1);
    std::vector<NamedTensor> batch = {{"ids", ids.getTensor()}, {"labels", labels.getTensor()}};
    trainer.step(batch, {}, outputs);
    for (const auto &[name, tensor] : outputs.getTensors())
      if (std::string_view(name) == "loss")
        losses.push_back(*static_cast<float *>(tensor.data));
  }
  EXPECT_THAT(losses, testing::Pointwise(testing::FloatNear(1e-5F), GetParam().losses));
}

INSTANTIATE_TEST_SUITE_P(
    Fixtures, ExecutableV1Test,
    testing::Values(
        Fixture{"pipeline",
                "pp=2,tp=2",
                2,
                {2.046425, 1.943429, 1.921382, 1.999033, 1.971851, 1.905801}},
        Fixture{"merge", "dp=2", 3, {2.046425, 1.966463, 1.945205, 2.046956, 2.037545, 1.971741}}),
    testing::PrintToStringParamName());

} // namespace
} // namespace autopar::test
