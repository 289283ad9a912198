#include "Allocations.h"
#include "TestSupport.h"
#include "autopar/Runtime/Trainer.h"

namespace autopar::test {
namespace {

using testing::ElementsAre;
using testing::Pair;

class FollowerTest : public testing::Test {
protected:
  void start() {
    trainer =
        std::make_unique<Trainer>(std::make_shared<LoadedExecutable>(model, "model"),
                                  TrainerOptions(), PickWeights().list, UnknownWeights::Refuse);
  }

  std::vector<std::pair<std::string, float>> step(const Array<int64_t> &ids) {
    trainer->step({{{"ids", ids.getTensor()}}}, {}, outputs);
    std::vector<std::pair<std::string, float>> values;
    for (const auto &[name, tensor] : outputs.getTensors())
      values.emplace_back(name, *static_cast<float *>(tensor.data));
    return values;
  }

  proto::Entry &getEntry(int index, int rank = 1) {
    return *model.mutable_programs(rank)->mutable_entries(index);
  }

  void expectRefusal(const std::string &expectedError) {
    EXPECT_REFUSAL(start(), expectedError);
    model = makeFollowedModel();
  }

  static constexpr int train = 2, again = 3;
  proto::Executable model = makeFollowedModel();
  Array<int64_t> alone = makeIntegers({4}, {0, 4, 4, 2});
  Array<int64_t> followed = makeIntegers({4}, {1, 3, 0, 0});
  std::unique_ptr<Trainer> trainer;
  Outputs outputs;
};

TEST_F(FollowerTest, RunsOnTheInputsIfTheConditionHoldsOnRankZero) {
  Setting poison("AUTOPAR_POISON", "1");
  start();
  EXPECT_THAT(step(followed), ElementsAre(Pair("loss", 12), Pair("after", 9)));
  EXPECT_THAT(step(alone), ElementsAre(Pair("loss", 36)));
}

TEST_F(FollowerTest, ReplacesOutputsAndMayBeFollowedInTurn) {
  for (int rank : {0, 1}) {
    proto::Entry &last = *model.mutable_programs(rank)->add_entries() = getEntry(train, rank);
    last.set_name("last");
    last.clear_followers();
    *getEntry(again, rank).add_followers() = getEntry(train, rank).followers(0);
    getEntry(again, rank).mutable_followers(0)->set_entry("last");
  }
  start();
  EXPECT_THAT(step(followed), ElementsAre(Pair("loss", 9), Pair("after", 9)));
}

TEST_F(FollowerTest, DoesNotRunAfterAFailedCheck) {
  for (int rank : {0, 1}) {
    *getEntry(again, rank).add_instructions()->mutable_zero() = model.programs(rank).state(0);
    *getEntry(train, rank).add_checks() = getEntry(0, rank).checks(0);
    getEntry(train, rank).mutable_checks(0)->set_limit(3);
  }
  start();
  EXPECT_REFUSAL(step(followed), "gives the index 3");
  EXPECT_THAT(step(makeIntegers({4}, {0, 2, 2, 2})), ElementsAre(Pair("loss", 12)));
}

TEST_F(FollowerTest, AllocatesNothingOnceEachKindOfStepHasRun) {
  start();
  step(followed);
  NamedTensor batches[] = {{"ids", alone.getTensor()}, {"ids", followed.getTensor()}};
  int64_t before = allocationsInProcess;
  ASSERT_GT(before, 0);
  for (int i = 0; i < 4; ++i)
    trainer->step(std::span<const NamedTensor>(&batches[i % 2], 1), {}, outputs);
  EXPECT_EQ(allocationsInProcess, before);
}

TEST_F(FollowerTest, StopsIfTwoConditionsHold) {
  for (int rank : {0, 1})
    *getEntry(train, rank).add_followers() = getEntry(train, rank).followers(0);
  start();
  EXPECT_REFUSAL(step(followed), "are to follow entry 'train'");
  EXPECT_REFUSAL(step(alone), "unusable");
}

TEST_F(FollowerTest, RefusesMalformedFollowers) {
  getEntry(train).clear_followers();
  expectRefusal("entry 'again': its name is unknown, and it follows no earlier entry");
  *getEntry(again).add_followers() = getEntry(train).followers(0);
  expectRefusal("follower 'again' is no later entry");
  getEntry(1).add_followers()->set_entry("train");
  expectRefusal("entry 'train' may not follow");
  *getEntry(0).add_followers() = getEntry(train).followers(0);
  expectRefusal("may not have followers");
  getEntry(train).mutable_followers(0)->mutable_condition()->set_bytes(0);
  expectRefusal("a follower's condition reaches beyond its buffer");
  *getEntry(1).add_followers() = getEntry(train).followers(0);
  expectRefusal("ranks 0 and 1 disagree about its followers");
  getEntry(again).mutable_instructions()->DeleteSubrange(2, 2);
  expectRefusal("entry 'again': the ranks disagree about the collectives");
}

} // namespace
} // namespace autopar::test
