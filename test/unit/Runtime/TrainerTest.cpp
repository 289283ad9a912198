#include "autopar/Runtime/Trainer.h"

#include "TestSupport.h"
#include "autopar/IO/Safetensors.h"

#include <cmath>

namespace autopar::test {
namespace {

using testing::ElementsAre;

class TrainerTest : public testing::Test {
protected:
  std::shared_ptr<LoadedExecutable> load() const {
    return std::make_shared<LoadedExecutable>(model, "model");
  }

  void start() {
    trainer =
        std::make_unique<Trainer>(load(), TrainerOptions(), weights.list, UnknownWeights::Refuse);
  }

  float step(const DLTensor &tensor, std::optional<double> learningRate = std::nullopt) {
    trainer->step({{{"ids", tensor}}}, learningRate, outputs);
    return getLoss();
  }

  float getLoss() const { return *static_cast<float *>(outputs.getTensors()[0].tensor.data); }

  std::vector<float> getState(const char *name = "embed", const Shape &shape = {5}) {
    std::vector<float> values(Shard::full(shape).getNumElements());
    trainer->copyState(name, makeTensor(values.data(), getHostType(proto::F32), shape));
    return values;
  }

  proto::Executable model = makePickModel(2);
  PickWeights weights;
  Array<int64_t> ids = makeIntegers({4}, {0, 4, 4, 2});
  std::unique_ptr<Trainer> trainer;
  Outputs outputs;
};

TEST_F(TrainerTest, TrainsAlikeOnUnevenAndEmptyShards) {
  for (int numRanks : {1, 2, 3, 6}) {
    model = makePickModel(numRanks);
    start();
    EXPECT_EQ(step(ids.getTensor()), 37);
    EXPECT_EQ(step(ids.getTensor(), 0.25), 34);
    EXPECT_EQ(step(ids.getTensor()), 32.5);
    EXPECT_THAT(getState("head"), ElementsAre(-0.25, 2, 2.75, 8, 13.5));
    EXPECT_EQ(getState("table", {2, 3}), weights.table.values);
    int32_t steps = 0;
    trainer->copyState("steps", makeTensor(&steps, getHostType(proto::I32), {}));
    EXPECT_EQ(steps, 3);
  }
}

TEST_F(TrainerTest, EvaluatesWithoutTraining) {
  for (proto::Program &program : *model.mutable_programs())
    program.mutable_entries()->RemoveLast();
  start();
  EXPECT_REFUSAL(step(ids.getTensor()), "set an optimizer");
  trainer->evaluate({{{"ids", ids.getTensor()}}}, outputs);
  EXPECT_EQ(getLoss(), 37);
  EXPECT_EQ(getState(), weights.embed.values);
}

TEST_F(TrainerTest, TakesStridedInputsOfOtherWidths) {
  start();
  Array<uint16_t> narrow{{kDLUInt, 16, 1}, {4}, {3, 99, 1, 99, 1, 99, 0}};
  DLTensor tensor = narrow.getTensor();
  int64_t stride = -2;
  tensor.strides = &stride;
  tensor.byte_offset = 12;
  EXPECT_EQ(step(tensor, 0), 13);
  tensor = ids.getTensor();
  stride = 0;
  tensor.strides = &stride;
  EXPECT_EQ(step(tensor), 4);
}

TEST_F(TrainerTest, RefusesBadBatchesAndLosesNothing) {
  start();
  DLTensor good = ids.getTensor();
  EXPECT_REFUSAL(trainer->step({}, {}, outputs), "the batch lacks input 'ids'");
  EXPECT_REFUSAL(trainer->step({{{"idz", good}}}, {}, outputs), "'idz'; did you mean 'ids'?");
  EXPECT_REFUSAL(trainer->step({{{"ids", good}, {"ids", good}}}, {}, outputs), "given twice");
  EXPECT_REFUSAL(step(makeIntegers({3}, {0, 0, 0}).getTensor()),
                 "input 'ids' has shape [3], but the program is compiled for [4]");
  EXPECT_REFUSAL(step(makeFloats({4}, {0, 0, 0, 0}).getTensor()), "input 'ids' has dtype f32");
  Array<uint64_t> huge{{kDLUInt, 64, 1}, {4}, {0, 0, uint64_t{1} << 63, 0}};
  EXPECT_REFUSAL(step(huge.getTensor()), "input 'ids' holds 9223372036854775808");
  DLTensor remote = good;
  remote.device.device_type = kDLCUDA;
  EXPECT_REFUSAL(step(remote), "input 'ids' is not in the CPU's memory");
  for (double rate : {-1.0, std::nan(""), HUGE_VAL})
    EXPECT_REFUSAL(step(good, rate), "learning rate");
  EXPECT_REFUSAL(step(makeIntegers({4}, {0, 0, 0, 1000}).getTensor()),
                 "model.py:3: input 'ids' gives the index 1000, which is outside [0, 5)");
  EXPECT_REFUSAL(step(makeIntegers({4}, {-1, 0, 0, 0}).getTensor()), "the index -1");
  EXPECT_EQ(getState(), weights.embed.values);
  EXPECT_EQ(step(good), 37);
}

TEST_F(TrainerTest, ExaminesTheChecksOfTheStepOnEveryRank) {
  proto::Program &last = *model.mutable_programs(1);
  proto::IndexCheck &check = *last.mutable_entries(2)->add_checks() = last.entries(0).checks(0);
  check.set_limit(4);
  check.set_subject("a computed index");
  start();
  EXPECT_REFUSAL(step(ids.getTensor()), "a computed index gives the index 4");
  EXPECT_EQ(step(makeIntegers({4}, {1, 1, 3, 3}).getTensor()), 20);
}

TEST_F(TrainerTest, StopsAllRanksWhenOneFails) {
  model = makePickModel(3);
  void (*fail)() = [] { throw Error("broken"); };
  proto::Program &last = *model.mutable_programs(2);
  last.set_constants(&fail, sizeof(fail));
  proto::Instruction &first = *last.mutable_entries(2)->mutable_instructions(0);
  *first.mutable_launch() =
      makeLaunch(Call, {makeBuffer(proto::Buffer::CONSTANTS, 0, sizeof(fail))});
  first.set_location("model.py:9");
  start();
  EXPECT_REFUSAL(step(ids.getTensor()), "rank 2 failed at model.py:9: broken");
  EXPECT_REFUSAL(step(ids.getTensor()), "unusable after an earlier error: rank 2");
}

TEST_F(TrainerTest, ConvertsWeightsAndAcceptsEitherTiedName) {
  Array<double> head{{kDLFloat, 64, 1}, {5}, {1, 2, 4, 8, 16}};
  weights.list.push_back({"head", head.getTensor()});
  Shape transposed{1, 2};
  weights.list[1].tensor.strides = transposed.data();
  start();
  EXPECT_THAT(getState("table", {2, 3}), ElementsAre(1, 3, 5, 2, 4, 6));
  head.values[4] = 17;
  EXPECT_REFUSAL(start(), "'embed' and 'head' are tied");
  weights.list.erase(weights.list.begin());
  start();
  EXPECT_THAT(getState(), ElementsAre(1, 2, 4, 8, 17));
}

TEST_F(TrainerTest, RefusesBadWeights) {
  weights.list[0].name = "embd";
  EXPECT_REFUSAL(start(), "no weight 'embd'; did you mean 'embed'?");
  weights.list = {{"embed", weights.table.getTensor()}};
  EXPECT_REFUSAL(start(), "weight 'embed' has shape [2, 3]");
  Array<int64_t> whole = makeIntegers({5}, {1, 2, 3, 4, 5});
  weights.list = {{"embed", whole.getTensor()}};
  EXPECT_REFUSAL(start(), "weight 'embed' has dtype i64");
  weights.list = {{"embed", weights.embed.getTensor()}};
  EXPECT_REFUSAL(start(), "the weights lack 'table', 'offset'");
}

TEST_F(TrainerTest, IgnoresAFilesExtraTensorsOnlyIfNoneIsMissing) {
  TemporaryFolder folder;
  weights.list.push_back({"extra", weights.table.getTensor()});
  saveTensors(folder / "weights", weights.list);
  trainer = Trainer::fromFile(load(), TrainerOptions(), folder / "weights");
  EXPECT_EQ(getState(), weights.embed.values);
  weights.list.erase(weights.list.begin());
  saveTensors(folder / "weights", weights.list);
  EXPECT_REFUSAL(Trainer::fromFile(load(), TrainerOptions(), folder / "weights"),
                 folder / "weights: the weights lack 'embed'; the program does not know 'extra'");
}

TEST_F(TrainerTest, RefusesBadTargetsForTheState) {
  start();
  EXPECT_REFUSAL(getState("tabel"), "did you mean 'table'?");
  EXPECT_REFUSAL(getState("embed", {4}), "has shape [4]");
  EXPECT_REFUSAL(getState("steps", {}), "has dtype f32");
  DLTensor target = weights.table.getTensor();
  Shape transposed{1, 2};
  target.strides = transposed.data();
  EXPECT_REFUSAL(trainer->copyState("table", target), "not dense");
}

TEST_F(TrainerTest, SaysWhenMemoryIsShort) {
  model.mutable_programs(1)->set_scratch_bytes(int64_t{1} << 50);
  EXPECT_REFUSAL(start(), "not enough memory");
}

TEST_F(TrainerTest, SerialisesCallsFromSeveralThreads) {
  start();
  auto train = [&] {
    Outputs own;
    for (int i = 0; i < 50; ++i)
      trainer->step({{{"ids", ids.getTensor()}}}, 1, own);
  };
  {
    std::jthread first(train);
    std::jthread second(train);
  }
  EXPECT_THAT(getState(), ElementsAre(-99, 2, -96, 8, -184));
}

TEST_F(TrainerTest, PoisonExposesAReadOfUnwrittenScratch) {
  for (proto::Program &program : *model.mutable_programs())
    program.mutable_entries(2)->mutable_instructions(0)->mutable_zero()->set_bytes(0);
  start();
  Setting poison("AUTOPAR_POISON", "1");
  EXPECT_EQ(step(ids.getTensor()), 37);
  start();
  EXPECT_TRUE(std::isnan(step(ids.getTensor())));
}

TEST_F(TrainerTest, EagerWaitFinishesACollectiveBeforeItsSourceIsReused) {
  for (proto::Program &program : *model.mutable_programs()) {
    auto &instructions = *program.mutable_entries(2)->mutable_instructions();
    instructions[2].mutable_start()->mutable_target()->set_offset(128);
    program.mutable_entries(2)->mutable_outputs(0)->mutable_buffer()->set_offset(128);
    instructions[4] = instructions[0];
    instructions.SwapElements(3, 4);
  }
  Setting eager("AUTOPAR_EAGER_WAIT", "1");
  start();
  EXPECT_EQ(step(ids.getTensor()), 37);
  Setting unclear("AUTOPAR_EAGER_WAIT", "yes");
  EXPECT_REFUSAL(start(), "AUTOPAR_EAGER_WAIT is 'yes'; set it to 0 or 1");
}

} // namespace
} // namespace autopar::test
