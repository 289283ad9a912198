#include "Runtime/Trainer/SaveThread.h"

#include "TestSupport.h"
#include "autopar/Core/File.h"

namespace autopar::test {
namespace {

/// The parts that two processes would have in one background save, which a test starts when it
/// likes.
class SaveThreadTest : public testing::Test {
protected:
  void SetUp() override {
    saveCheckpoint(trainer, folder, {"0"});
    draft = std::make_unique<checkpoint::Draft>(folder);
    draftPath = folder + "/" + draft->getName();
  }

  SaveTask copyRank(int rank, double timeoutSeconds = 60) {
    SaveTask task{.target = {folder, draftPath, 1, rank == 0 ? std::move(draft) : nullptr},
                  .options = {"1", /*keepLast=*/1},
                  .claims = &claims,
                  .timeoutSeconds = timeoutSeconds};
    trainer.withRanks([&](LocalRanks &ranks) {
      const LoadedExecutable &executable = ranks.getExecutable();
      task.division = divideState(executable, checkpoint::Training(executable),
                                  std::vector<bool>(executable.getState().size()));
      task.copies[rank] = StateCopy(executable, *ranks.getExecutors()[rank], task.division);
    });
    return task;
  }

  /// Takes a step, and returns the loss from before it.
  float step() {
    Array<int64_t> ids = makeIntegers({4}, {0, 4, 4, 2});
    Outputs outputs;
    trainer.step({{{"ids", ids.getTensor()}}}, std::nullopt, outputs);
    return *static_cast<float *>(outputs.getTensors()[0].tensor.data);
  }

  std::string loadStatus() { return loadCheckpoint(trainer, folder, {}).value().status; }

  TemporaryFolder root;
  std::string folder = root / "run", draftPath;
  Trainer trainer{std::make_shared<LoadedExecutable>(makePickModel(2), "model"),
                  {},
                  PickWeights().list,
                  UnknownWeights::Refuse};
  std::unique_ptr<checkpoint::Draft> draft;
  checkpoint::Claims claims;
};

TEST_F(SaveThreadTest, PublishesTheCopyOnlyWhenEveryRankHasWritten) {
  step();
  SaveTask early = copyRank(0), late = copyRank(1);
  float loss = step();
  std::shared_ptr<SaveThread> first = SaveThread::start(std::move(early));
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  EXPECT_FALSE(first->isDone());
  EXPECT_EQ(loadStatus(), "0");

  SaveThread::start(std::move(late))->wait();
  EXPECT_EQ(loadStatus(), "1");
  EXPECT_EQ(step(), loss);
  first->wait();
  EXPECT_THAT(
      checkpoint::listFolder(folder + "/1"),
      testing::UnorderedElementsAre("manifest.json", "rank-0.safetensors", "rank-1.safetensors"));
}

TEST_F(SaveThreadTest, GivesUpOnARankThatNeverWrites) {
  constexpr const char *message = "has failed: time-out: rank 0 waited 0.05 s for rank 1";
  EXPECT_REFUSAL(SaveThread::start(copyRank(0, 0.05))->wait(), message);
  EXPECT_THAT(checkpoint::listFolder(draftPath), testing::ElementsAre("failure"));
  // A rank that comes too late learns the same, and publishes nothing.
  EXPECT_REFUSAL(SaveThread::start(copyRank(1))->wait(), message);
  EXPECT_EQ(loadStatus(), "0");
  EXPECT_EQ(saveCheckpoint(trainer, folder, {}), 1);
  EXPECT_THAT(checkpoint::listFolder(folder), testing::UnorderedElementsAre("0", "1"));
}

TEST_F(SaveThreadTest, TellsEveryProcessOfOnesFailure) {
  std::filesystem::create_directory(draftPath + "/rank-1.safetensors");
  std::shared_ptr<SaveThread> first = SaveThread::start(copyRank(0));
  std::string message = "has failed: rank 1: cannot write '" + draftPath + "/rank-1.safetensors";
  EXPECT_REFUSAL(SaveThread::start(copyRank(1))->wait(), message);
  EXPECT_REFUSAL(first->wait(), message);
  EXPECT_EQ(loadStatus(), "0");
}

TEST_F(SaveThreadTest, NoticesThatItsDraftIsGone) {
  std::shared_ptr<SaveThread> second = SaveThread::start(copyRank(1));
  while (!second->isDone())
    std::this_thread::yield();
  draft.reset();
  EXPECT_REFUSAL(second->wait(), "has been removed before it was complete");
}

} // namespace
} // namespace autopar::test
