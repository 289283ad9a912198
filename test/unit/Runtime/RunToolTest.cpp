#include "TestSupport.h"
#include "autopar/Core/Executable.h"
#include "autopar/Core/File.h"
#include "autopar/Runtime/Safetensors.h"

#include <sys/wait.h>

namespace autopar::test {
namespace {

using testing::HasSubstr;

class RunToolTest : public testing::Test {
protected:
  void SetUp() override {
    writeFile(folder / "model", serializeExecutable(makePickModel(2)));
    saveTensors(folder / "weights", PickWeights().list);
    saveBatches({8});
  }

  void saveBatches(const Shape &shape, const char *name = "ids", int64_t last = 3) {
    saveTensors(folder / "batches",
                {{name, makeIntegers(shape, {0, 4, 4, 2, 1, 1, 1, last}).getTensor()}});
  }

  /// What the tool prints to either stream.
  std::string run(const std::string &arguments, int expectedStatus = 0) {
    std::string command =
        "cd '" + folder / "" + "' && '" AUTOPAR_RUN "' " + arguments + " >log 2>&1";
    int status = std::system(command.c_str());
    std::string log = readFile(folder / "log");
    EXPECT_TRUE(WIFEXITED(status) && WEXITSTATUS(status) == expectedStatus) << log;
    return log;
  }

  TemporaryFolder folder;
  std::string files = "model --weights weights --batches batches ";
};

TEST_F(RunToolTest, RunsOnceOverTheBatches) {
  for (const Shape &shape : {Shape{8}, Shape{2, 4}}) {
    saveBatches(shape);
    EXPECT_EQ(run(files), "step 1  loss 37\nstep 2  loss 14\n");
  }
}

TEST_F(RunToolTest, WrapsAroundAndWritesTheWeights) {
  EXPECT_THAT(run(files + "--steps 3 --lr=1 --output trained"), HasSubstr("step 3  loss 31\n"));
  SafetensorsFile file(folder / "trained");
  ASSERT_EQ(file.getTensors().size(), 2U);
  EXPECT_STREQ(file.getTensors()[0].name, "embed");
  EXPECT_STREQ(file.getTensors()[1].name, "table");
  const auto *embed = static_cast<const float *>(file.getTensors()[0].tensor.data);
  EXPECT_THAT(std::vector(embed, embed + 5), testing::ElementsAre(-1, -1, 2, 7, 12));
}

TEST_F(RunToolTest, Evaluates) {
  EXPECT_THAT(run(files + "--evaluate --steps 3"), HasSubstr("step 3  loss 37\n"));
}

TEST_F(RunToolTest, DescribesItself) {
  EXPECT_THAT(run("--help"), HasSubstr("usage: autopar-run"));
  EXPECT_THAT(run("--version"), testing::MatchesRegex("autopar-run [0-9.]+\n"));
}

TEST_F(RunToolTest, RefusesBadArguments) {
  EXPECT_THAT(run("", 1), HasSubstr("the executable is missing"));
  EXPECT_THAT(run("model --weights weights", 1), HasSubstr("--batches is missing"));
  for (const auto &[arguments, complaint] : std::vector<std::pair<std::string, std::string>>{
           {"--step 3", "did you mean '--steps'?"},
           {"--steps", "--steps needs a value"},
           {"--steps 0", "--steps is '0'"},
           {"--steps 2.5", "--steps is '2.5'"},
           {"--steps 1 --steps 2", "given twice"},
           {"--lr -1", "--lr is '-1'"},
           {"--lr nan", "--lr is 'nan'"},
           {"--evaluate=no", "takes no value"},
           {"--evaluate --lr 1", "no meaning with --evaluate"},
           {"--output absent/trained", "cannot write 'absent/trained'"},
           {"other", "unexpected argument 'other'"},
       })
    EXPECT_THAT(run(files + arguments, 1), HasSubstr(complaint));
}

TEST_F(RunToolTest, RefusesBadFiles) {
  EXPECT_THAT(run("weights --weights weights --batches batches", 1), HasSubstr("weights"));
  EXPECT_THAT(run("model --weights model --batches batches", 1),
              HasSubstr("model: not a valid safetensors file"));
  saveBatches({7});
  EXPECT_THAT(run(files, 1), HasSubstr("batches: input 'ids' has shape [7]"));
  saveBatches({8}, "idz");
  EXPECT_THAT(run(files, 1), HasSubstr("did you mean 'ids'?"));
  saveTensors(folder / "batches", {});
  EXPECT_THAT(run(files, 1), HasSubstr("lacks input 'ids'"));
  saveBatches({8}, "ids", 5);
  EXPECT_THAT(run(files + "--output trained", 1), HasSubstr("step 2: model.py:3: input 'ids'"));
  EXPECT_FALSE(std::filesystem::exists(folder / "trained"));
}

TEST_F(RunToolTest, PrintsOutputsThatOnlySomeStepsHave) {
  writeFile(folder / "model", serializeExecutable(makeFollowedModel()));
  EXPECT_EQ(run(files + "--steps 3"),
            "step 1  loss 37\nstep 2  loss 14  after 9\nstep 3  loss 34\n");
}

} // namespace
} // namespace autopar::test
