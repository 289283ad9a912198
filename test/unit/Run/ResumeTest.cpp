#include "Status.h"
#include "Tool.h"
#include "autopar/Runtime/Checkpoint.h"

#include <csignal>
#include <thread>

namespace autopar::test {
namespace {

using testing::EndsWith;
using testing::StartsWith;

class ResumeTest : public RunToolTest {
protected:
  void SetUp() override {
    RunToolTest::SetUp();
    // Batches of 4 straddle epochs of 7.
    writeFile(folder / "ids.npy", makeNpy("|u1", "(7,)", toBytes<uint8_t>({0, 4, 4, 2, 1, 1, 3})));
  }

  /// The step of the last line.
  static int64_t getLastStep(const std::string &log) {
    return std::stoll(log.substr(log.rfind("step ") + 5));
  }

  /// Resumes from a checkpoint at `step`, and compares with a run that never stopped.
  void expectResumesFrom(int64_t step) {
    std::string steps = "--steps " + std::to_string(step + 3);
    std::string resumed = run(saving + steps + " --output resumed");
    EXPECT_THAT(resumed, StartsWith("step " + std::to_string(step) + "  resume"));
    run(shuffled + steps + " --output straight");
    EXPECT_EQ(readFile(folder / "resumed"), readFile(folder / "straight"));
  }

  std::string samples = "model --weights weights --samples ids.npy ";
  std::string shuffled = samples + "--shuffle 5 --lr 0.1 --warmup 100000 ";
  std::string saving = shuffled + "--checkpoints saved ";
  std::string endless = "--steps 1000000000 ";
};

TEST_F(ResumeTest, GoesOnBitwiseFromAChosenCheckpoint) {
  std::string flags = samples + "--shuffle 5 --steps 9 --warmup 2 --lr-decay cosine "
                                "--checkpoints saved --checkpoint-every 4 ";
  std::string first = run(flags + "--output straight");
  size_t line = first.find("step 4  checkpoint  number ");
  ASSERT_NE(line, std::string::npos) << first;
  std::string number = std::to_string(std::stoi(first.substr(first.find("number ", line) + 7)));
  std::string second = run(flags + "--output resumed --resume-from " + number);
  size_t begin = first.find("step 5 ");
  EXPECT_THAT(second, StartsWith("step 4  resume  checkpoint " + number + "\n" +
                                 first.substr(begin, first.find("step 8  check") - begin)));
  EXPECT_EQ(readFile(folder / "resumed"), readFile(folder / "straight"));
  EXPECT_THAT(run(flags + "--resume-from 99", 1), HasSubstr("99"));
}

TEST_F(ResumeTest, KeepsTheLastOnesAndDoesNotTrainAFinishedRun) {
  run(saving + "--steps 5 --checkpoint-every 1 --keep-last 2 --output first");
  EXPECT_EQ(std::ranges::count_if(std::filesystem::directory_iterator(folder / "saved"),
                                  [](const auto &entry) { return entry.is_directory(); }),
            2);
  EXPECT_THAT(run(saving + "--steps 5 --output again"),
              testing::MatchesRegex("step 5  resume  checkpoint [0-9]+\n"));
  EXPECT_EQ(readFile(folder / "again"), readFile(folder / "first"));
  EXPECT_THAT(run(saving + "--steps 4", 1), HasSubstr("is at step 5, but this run ends at 4"));
}

TEST_F(ResumeTest, SeesTheSameSamplesOnAnotherMesh) {
  run(saving + "--steps 3");
  writeFile(folder / "model", serializeExecutable(makePickModel(3)));
  expectResumesFrom(3);
}

TEST_F(ResumeTest, RefusesOtherDataOrAnotherOrderUnlessAllowed) {
  run(saving + "--steps 1");
  std::string flags = samples + "--checkpoints saved --steps 2 ";
  EXPECT_THAT(run(flags + "--shuffle 6", 1),
              HasSubstr("it ran with --shuffle 5, and this run has --shuffle 6"));
  EXPECT_THAT(run(flags, 1), HasSubstr("this run has no --shuffle"));
  writeFile(folder / "ids.npy", makeNpy("|u1", "(7,)", toBytes<uint8_t>({0, 0, 0, 0, 1, 1, 3})));
  EXPECT_THAT(run(flags + "--shuffle 5", 1), HasSubstr("its data was 7 samples with checksum"));

  std::string log = run(flags + "--allow-new-data");
  EXPECT_THAT(log, HasSubstr("note: the data starts anew"));
  EXPECT_THAT(log,
              HasSubstr("the learning rate was --lr 0.1 --warmup 100000, and is now --lr 0.5"));
  // The first four samples pick a weight that is still about 1.
  EXPECT_THAT(log, testing::ContainsRegex("step 2  loss (4|3\\.99+[0-9]*)\n"));
  // A job that is queued again with the flag must not start anew each time.
  EXPECT_THAT(run(samples + "--checkpoints saved --steps 3 --allow-new-data"),
              testing::Not(HasSubstr("note")));
}

TEST_F(ResumeTest, TakesAnotherProgramsCheckpointOnlyWhenAllowed) {
  Trainer trainer(std::make_shared<LoadedExecutable>(makePickModel(1), "model"), {},
                  PickWeights().list, UnknownWeights::Refuse);
  saveCheckpoint(trainer, folder / "saved", {});
  EXPECT_THAT(run(saving, 1), HasSubstr("it has no step and no place in the data"));
  EXPECT_THAT(run(saving + "--allow-new-data"), HasSubstr("step 1  loss"));
}

TEST_F(ResumeTest, NeedsWeightsOnlyForWhatNoCheckpointSupplies) {
  EXPECT_THAT(run("model --samples ids.npy", 1), HasSubstr("--weights is missing"));
  std::string bare = "model --samples ids.npy --checkpoints saved ";
  EXPECT_THAT(run(bare, 1), HasSubstr("--weights is missing, and 'saved' holds no checkpoint"));
  run(bare + "--weights weights --steps 2");
  run(bare + "--steps 4 --output resumed");
  run(samples + "--steps 4 --output straight");
  EXPECT_EQ(readFile(folder / "resumed"), readFile(folder / "straight"));

  proto::Executable model = makePickModel(2);
  model.mutable_state(2)->set_names(0, "other");
  writeFile(folder / "model", serializeExecutable(model));
  EXPECT_THAT(run(bare + "--steps 5", 1), HasSubstr("does not supply 'other'"));
}

TEST_F(ResumeTest, LoadsPartiallyOnlyWhenAsked) {
  run(saving + "--steps 2");
  proto::Executable model = makePickModel(2);
  model.mutable_state(3)->set_names(0, "embed.momentum");
  model.mutable_state(3)->set_role(proto::Tensor::OPTIMIZER);
  model.mutable_state(3)->set_slot(proto::Tensor::MOMENTUM);
  writeFile(folder / "model", serializeExecutable(model));
  EXPECT_THAT(run(saving + "--steps 3", 1), HasSubstr("ask for a partial load"));
  run(saving + "--steps 3 --partial-load");
  expectResumesFrom(3);
}

TEST_F(ResumeTest, SavesTheStepsBeforeARefusedBatch) {
  saveBatches({8}, "ids", 5);
  EXPECT_THAT(run(files + "--checkpoints saved", 1),
              testing::AllOf(HasSubstr("step 1  checkpoint"), HasSubstr("step 2: model.py:3")));
  saveBatches({8});
  run(files + "--checkpoints saved --steps 1 --allow-new-data --output resumed");
  run(files + "--steps 1 --output straight");
  EXPECT_EQ(readFile(folder / "resumed"), readFile(folder / "straight"));
}

TEST_F(ResumeTest, StopsWhenItDivergesAndKeepsWhatWasGood) {
  std::string flags = files + "--checkpoints saved --keep-last 1 --output trained ";
  run(flags + "--steps 2");
  std::string trained = readFile(folder / "trained");
  // Step 3's loss comes before its update, and so is the last finite one.
  for (const auto &[more, step] :
       {std::pair{"--steps 3", "3"}, {"--steps 9 --checkpoint-every 1", "3"}, {"--steps 9", "4"}})
    EXPECT_THAT(run(flags + more + " --lr 1e300", 1),
                EndsWith(std::string("diverged by step ") + step +
                         ": the weight 'embed' holds a NaN; nothing more is saved, and the "
                         "run's last checkpoint is 0 in 'saved'\n"));
  EXPECT_THAT(run(files + "--steps 1 --lr 1e300", 1), HasSubstr("diverged by step 1"));
  EXPECT_EQ(readFile(folder / "trained"), trained);
  EXPECT_THAT(run(flags + "--steps 3"), StartsWith("step 2  resume  checkpoint 0"));
}

TEST_F(ResumeTest, FinishesARunThatIsTooShortForItsTrace) {
  run(saving + "--steps 4");
  EXPECT_THAT(run(saving + "--steps 5 --trace trace --trace-skip 3"),
              testing::AllOf(HasSubstr("note: there is no trace"), HasSubstr("step 5  check")));
}

TEST_F(ResumeTest, SavesAndStopsOnASignal) {
  for (int signal : {SIGTERM, SIGUSR1}) {
    std::filesystem::remove_all(folder / "saved");
    Child child(getCommand(saving + endless + "--output unfinished"));
    child.readUntil("step 2 ");
    child.signal(signal);
    EXPECT_EQ(child.finish(), 128 + signal);
    EXPECT_THAT(child.getOutput(), EndsWith("stop  signal " + std::to_string(signal) + "\n"));
    EXPECT_FALSE(std::filesystem::exists(folder / "unfinished"));
    expectResumesFrom(getLastStep(child.getOutput()));
  }
}

TEST_F(ResumeTest, SavesInTheBackgroundWhatItWouldOtherwise) {
  std::string flags = shuffled + "--steps 7 --checkpoint-every 2 ";
  run(flags + "--checkpoints plain");
  std::string log = run(flags + "--checkpoints saved --save-in-background --log log");
  for (const char *line : {"2  checkpoint  number 0", "6  checkpoint  number 2"})
    EXPECT_THAT(log, HasSubstr(line));
  EXPECT_THAT(log, EndsWith("step 7  checkpoint  number 3\n"));
  EXPECT_THAT(readFile(folder / "log"), HasSubstr("blocked_seconds"));
  // A manifest holds the status and every piece's checksum.
  for (std::string number : {"0", "1", "2", "3"})
    EXPECT_EQ(readFile(folder / ("saved/" + number + "/manifest.json")),
              readFile(folder / ("plain/" + number + "/manifest.json")));
  EXPECT_THAT(run(saving + "--save-in-background", 1),
              HasSubstr("has no meaning without --checkpoint-every"));
}

TEST_F(ResumeTest, FinishesABackgroundSaveOnASignalAndSurvivesAKill) {
  std::string flags = saving + endless + "--checkpoint-every 2 --keep-last 1 --save-in-background";
  for (int signal : {SIGTERM, SIGKILL}) {
    std::filesystem::remove_all(folder / "saved");
    Child child(getCommand(flags));
    child.readUntil("checkpoint  number 2");
    child.signal(signal);
    EXPECT_EQ(child.finish(), signal == SIGKILL ? -signal : 128 + signal);
    // This names the newest checkpoint's step.
    std::string refusal = run(saving + "--steps 1", 1);
    int64_t step = std::stoll(refusal.substr(refusal.find("is at step ") + 11));
    if (signal == SIGTERM)
      EXPECT_EQ(step, getLastStep(child.getOutput()));
    expectResumesFrom(step);
  }
}

TEST_F(ResumeTest, StopsSoonAfterABackgroundSaveFails) {
  // The pipe keeps the run at most a few thousand lines ahead of this reader.
  Child child("trap '' XFSZ; " +
              getCommand(saving + endless + "--checkpoint-every 10000 --save-in-background"));
  child.readUntil("step 1 ");
  child.forbidWrites();
  child.readUntil("step 10000 ");
  std::this_thread::sleep_for(std::chrono::milliseconds(500));
  EXPECT_EQ(child.finish(), 1);
  EXPECT_THAT(
      child.getOutput(),
      testing::ContainsRegex("error: the background save of checkpoint 0 .*File too large"));
  EXPECT_THAT(child.getOutput(), testing::Not(HasSubstr("step 19000")));
  EXPECT_TRUE(std::filesystem::is_empty(folder / "saved"));
}

TEST_F(ResumeTest, DoesNotSaveDivergedStateInTheBackground) {
  run(saving + "--steps 1");
  EXPECT_THAT(run(samples + "--shuffle 5 --checkpoints saved --steps 9 --lr 1e300 "
                            "--checkpoint-every 1 --keep-last 1 --save-in-background",
                  1),
              EndsWith("nothing more is saved, and the run's last checkpoint is 0 in 'saved'\n"));
  expectResumesFrom(1);
}

TEST_F(ResumeTest, SavesAndStopsOnCtrlC) {
  Child child(getCommand(saving + endless, "env TERM=xterm"), /*columns=*/80);
  child.readUntil("/1000000000");
  child.type('\x03');
  EXPECT_EQ(child.finish(), 130);
  expectResumesFrom(getLastStep(child.getOutput()));
}

TEST_F(ResumeTest, StopsAtOnceOnASecondSignal) {
  Child child(getCommand(saving + endless));
  child.readUntil("step 1 ");
  child.fillPipe();
  child.signal(SIGTERM);
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  ASSERT_TRUE(child.isRunning());
  // On a busy machine the first may arrive so late that the second counts as its echo.
  for (int attempt = 0; attempt < 100 && child.isRunning(); ++attempt) {
    child.signal(SIGINT);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  EXPECT_EQ(child.wait(), 130);
}

TEST_F(ResumeTest, SavesWhenItsOutputBreaks) {
  Child child(getCommand(saving + endless + "--log log 2>errors"));
  child.readUntil("step 1 ");
  child.closePipe();
  EXPECT_EQ(child.wait(), 1);
  EXPECT_THAT(readFile(folder / "errors"), HasSubstr("cannot write to the standard output"));
  std::string log = readFile(folder / "log");
  expectResumesFrom(std::stoll(log.substr(log.rfind("\"step\": ") + 8)));
}

TEST(StatusTest, ReadsBackOrSaysWhyNot) {
  run::Dataset data({}, 1, 1);
  std::string text = run::printStatus({3, 12, "some \"data\"", "order", "rates", {4, 5}, 6, 7, 8});
  EXPECT_EQ(run::printStatus(run::parseStatus(text, data).value()), text);
  for (const char *foreign : {"", "[1]", "7", R"({"step": 3})"})
    EXPECT_FALSE(run::parseStatus(foreign, data));
  EXPECT_REFUSAL(run::parseStatus(R"({"autopar_run": 3})", data), "its status has version 3");
  EXPECT_REFUSAL(run::parseStatus(text.replace(text.find("12"), 2, "-1"), data), "malformed");
}

} // namespace
} // namespace autopar::test
