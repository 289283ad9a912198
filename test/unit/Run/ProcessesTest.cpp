#include "Tool.h"

#include <csignal>

#ifdef MPIRUN

namespace autopar::test {
namespace {

class ProcessesTest : public RunToolTest {
protected:
  /// Two processes, on shared memory and loopback only. Each notes its id in a file, and has its
  /// rank in the place of an argument RANK.
  std::string launch(const std::string &arguments) {
    writeFile(folder / "task", "r=$OMPI_COMM_WORLD_RANK; echo $$ >pid$r; tool=$1; shift\n"
                               "exec \"$tool\" $(echo \"$@\" | sed s/RANK/$r/)\n");
    // Open MPI does not free all its memory.
    return getCommand(arguments + " </dev/null",
                      "env " LOOPBACK " ASAN_OPTIONS=detect_leaks=0 '" MPIRUN
                      "' --oversubscribe --bind-to none -n 2 sh task");
  }
  int getPid(int rank) { return std::stoi(readFile(folder / ("pid" + std::to_string(rank)))); }

  std::string endless = "--steps 1000000000 --log-every 20 ";
};

TEST_F(ProcessesTest, PrintsOnceAndTracesEveryRank) {
  std::string flags = files + "--steps 5 --shuffle 1 --eval-batches batches ";
  Child child(launch(flags + "--trace trace --output apart >out"));
  EXPECT_EQ(child.finish(), 0) << child.getOutput();
  EXPECT_EQ(readFile(folder / "out"), run(flags + "--output together"));
  EXPECT_EQ(readFile(folder / "apart"), readFile(folder / "together"));
  EXPECT_THAT(readFile(folder / "trace"), testing::AllOf(HasSubstr("rank 0"), HasSubstr("rank 1")));
}

TEST_F(ProcessesTest, AllStopAtOneStepWhenOneGetsASignal) {
  Child child(launch(files + endless + "--checkpoints saved"));
  child.readUntil("step 20 ");
  kill(getPid(1), SIGTERM);
  EXPECT_EQ(child.finish(), 128 + SIGTERM) << child.getOutput();
  const std::string &log = child.getOutput();
  size_t end = log.find("  checkpoint  number");
  ASSERT_NE(end, std::string::npos) << log;
  std::string steps =
      "--steps " + std::to_string(std::stoi(log.substr(log.rfind(' ', end - 1))) + 1);
  EXPECT_THAT(run(files + steps + " --checkpoints saved --output resumed"), HasSubstr("resume"));
  run(files + steps + " --output straight");
  EXPECT_EQ(readFile(folder / "resumed"), readFile(folder / "straight"));
}

TEST_F(ProcessesTest, SavesWhenMpirunGetsSigusr1) {
  Child child(launch(files + endless + "--checkpoints saved"));
  child.readUntil("step 20 ");
  child.signal(SIGUSR1);
  EXPECT_EQ(child.finish(), 128 + SIGUSR1) << child.getOutput();
  EXPECT_TRUE(std::filesystem::exists(folder / "saved/0/manifest.json"));
}

TEST_F(ProcessesTest, SavesInTheBackgroundWhatThreadsSave) {
  std::string flags = files + "--steps 9 --checkpoint-every 2 --keep-last 2 ";
  Child child(launch(flags + "--checkpoints apart --save-in-background"));
  EXPECT_EQ(child.finish(), 0) << child.getOutput();
  run(flags + "--checkpoints together");
  for (std::string file : {"/3/manifest.json", "/3/rank-1.safetensors", "/4/manifest.json"})
    EXPECT_EQ(readFile(folder / "apart" + file), readFile(folder / "together" + file));
  EXPECT_FALSE(std::filesystem::exists(folder / "apart/2"));
}

TEST_F(ProcessesTest, AllStopWhenTrainingDiverges) {
  Child child(launch(files + "--lr 1e300 --checkpoints saved --checkpoint-every 1 --output out"));
  EXPECT_EQ(child.finish(), 1) << child.getOutput();
  EXPECT_THAT(child.getOutput(), HasSubstr("diverged by step 1: the weight 'embed'"));
  EXPECT_TRUE(std::filesystem::is_empty(folder / "saved"));
  EXPECT_FALSE(std::filesystem::exists(folder / "out"));
}

TEST_F(ProcessesTest, RefusesProcessesThatDiffer) {
  Child child(launch(files + "--shuffle RANK"));
  EXPECT_EQ(child.finish(), 1);
  EXPECT_THAT(child.getOutput(), HasSubstr("give all the same data and options"));
}

TEST_F(ProcessesTest, GivesUpOnAStalledProcess) {
  Child child(launch(files + endless + "--timeout 3"));
  child.readUntil("step 20 ");
  kill(getPid(1), SIGSTOP);
  EXPECT_NE(child.finish(), 0);
  EXPECT_THAT(child.getOutput(), HasSubstr("waited 3 s"));
}

} // namespace
} // namespace autopar::test

#endif // MPIRUN
