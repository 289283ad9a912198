#include "autopar/Executable/Deadlock.h"

#include "Pipelines.h"
#include "Support.h"

namespace autopar {
namespace {

using Instructions = google::protobuf::RepeatedPtrField<proto::Instruction>;

proto::Collective &addStart(Instructions &list, proto::Collective::Kind kind,
                            const std::string &source, const std::string &target) {
  proto::Collective &collective = *list.Add()->mutable_start();
  collective.set_kind(kind);
  collective.set_dtype(proto::F32);
  collective.set_source_layout(source);
  collective.set_target_layout(target);
  return collective;
}

proto::Collective &addTransfer(Instructions &list, int from, int to) {
  return addStart(list, proto::Collective::EXCHANGE, "[4] stages(" + std::to_string(from) + ")",
                  "[4] stages(" + std::to_string(to) + ")");
}

proto::Collective &addSum(Instructions &list, const std::string &axis,
                          const std::string &shape = "[4]", const std::string &stages = "") {
  return addStart(list, proto::Collective::ALL_REDUCE, shape + " partial(" + axis + ") " + stages,
                  shape + " " + stages);
}

class DeadlockTest : public testing::Test {
protected:
  /// Programs of consecutive ranks, each with an empty entry "train".
  void reset(const std::string &mesh, int programs, int microBatches = 1, int ranksOfEach = 1) {
    model.Clear();
    model.set_mesh(mesh);
    model.set_micro_batches(microBatches);
    for (int i = 0; i < programs; ++i) {
      proto::Program &program = *model.add_programs();
      program.add_entries()->set_name("train");
      for (int j = 0; j < ranksOfEach; ++j)
        program.add_ranks(i * ranksOfEach + j);
    }
  }

  proto::Entry &getEntry(int program) {
    return *model.mutable_programs(program)->mutable_entries(0);
  }
  Instructions &getList(int program) { return *getEntry(program).mutable_instructions(); }

  Instructions &addRepeat(int program, int first, int count) {
    proto::Repeat &repeat = *getList(program).Add()->mutable_repeat();
    repeat.set_first(first);
    repeat.set_count(count);
    return *repeat.mutable_body();
  }

  void addCall(int program, int task, int microBatch) {
    proto::Call &call = *getList(program).Add()->mutable_call();
    call.set_task(task);
    call.set_micro_batch(microBatch);
  }

  /// Empty if the proof holds.
  std::string getError() {
    try {
      proveNoDeadlock(model);
      return "";
    } catch (const Error &error) {
      return error.what();
    }
  }

  proto::Executable model;
};

using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;

TEST_F(DeadlockTest, NamesCrossedSends) {
  reset("pp=2,dp=2", 2, 4, 2);
  for (int stage : {0, 1}) {
    addTransfer(getList(stage), stage, 1 - stage).set_micro_batch(3);
    addTransfer(getList(stage), 1 - stage, stage).set_micro_batch(3);
  }
  getList(0)[0].set_location("model.py:7");
  EXPECT_EQ(getError(),
            "entry 'train' would deadlock:\n"
            "  rank 0 (stage 0) waits for rank 2 (stage 1) at exchange of f32 from [4] stages(0) "
            "to [4] stages(1) in micro-batch 3 (model.py:7)\n"
            "  rank 2 (stage 1) waits for rank 0 (stage 0) at exchange of f32 from [4] stages(1) "
            "to [4] stages(0) in micro-batch 3");
  getList(1).SwapElements(0, 1);
  EXPECT_EQ(getError(), "");
}

TEST_F(DeadlockTest, NamesACycleOfThreeWithoutTheRankThatWaitsForIt) {
  reset("pp=4", 4);
  for (int stage : {1, 2, 3}) {
    addTransfer(getList(stage), stage, stage % 3 + 1);
    addTransfer(getList(stage), (stage + 1) % 3 + 1, stage);
  }
  for (int stage : {0, 1})
    addTransfer(getList(stage), 0, 1);
  for (const char *hop : {"1) waits for rank 2", "2) waits for rank 3", "3) waits for rank 1"})
    EXPECT_THAT(getError(), HasSubstr(hop));
  EXPECT_THAT(getError(), Not(HasSubstr("rank 0")));
  getList(2).SwapElements(0, 1);
  EXPECT_EQ(getError(), "");
}

TEST_F(DeadlockTest, NamesAMissingReceive) {
  reset("pp=2", 2);
  addTransfer(getList(0), 0, 1);
  EXPECT_THAT(getError(), EndsWith("to [4] stages(1)\n  rank 1 (stage 1) has finished"));
}

TEST_F(DeadlockTest, ComparesAllReducesButForTheirLengths) {
  auto getErrorAbout = [&](auto change) {
    reset("x=2,y=2", 2, 2, 2);
    addSum(getList(0), "x", "[4]");
    change(addSum(getList(1), "x", "[6]"));
    return getError();
  };
  EXPECT_EQ(getErrorAbout([](auto &) {}), "");
  EXPECT_NE(getErrorAbout([](auto &sum) { sum.set_source_layout("[6] partial(y)"); }), "");
  EXPECT_NE(getErrorAbout([](auto &sum) { sum.set_source_layout("[6] partial_max(x)"); }), "");
  EXPECT_NE(getErrorAbout([](auto &sum) { sum.set_dtype(proto::F16); }), "");
  EXPECT_NE(getErrorAbout([](auto &sum) { sum.set_communicator(1); }), "");
  EXPECT_NE(getErrorAbout([](auto &sum) { sum.set_micro_batch(0); }), "");
}

TEST_F(DeadlockTest, ComparesOtherLayoutsByMeaning) {
  reset("dp=2", 2);
  addStart(getList(0), proto::Collective::ALL_GATHER, "[4:dp]", "[4]");
  proto::Collective &other = addStart(getList(1), proto::Collective::ALL_GATHER, "[4:data]", "[4]");
  EXPECT_EQ(getError(), "");
  other.set_source_layout("[2 x 2:dp]");
  EXPECT_THAT(getError(), HasSubstr("rank 0 waits for rank 1 at all_gather"));
}

TEST_F(DeadlockTest, NamesAllReducesThatCrossWithinAStage) {
  reset("pp=2,x=2,y=2", 4, 1, 2);
  for (int program : {2, 3})
    for (const char *axis : {"x", "y"})
      addSum(getList(program), axis, "[4]", "stages(1)");
  // A program passes over what happens on other stages.
  addSum(getList(0), "x", "[4]", "stages(1)");
  EXPECT_EQ(getError(), "");
  getList(3).SwapElements(0, 1);
  EXPECT_THAT(getError(), HasSubstr("rank 4 (stage 1) waits for rank 6 (stage 1) at all_reduce"));
}

TEST_F(DeadlockTest, WalksRepeatsAndCalls) {
  reset("dp=2", 2, 3);
  addSum(addRepeat(0, 0, 2), "dp", "[6:micro]");
  addSum(addRepeat(0, 2, 0), "dp", "[6:micro]");
  addSum(getList(0), "dp", "[6:micro]").set_micro_batch(2);
  getEntry(1).add_tasks();
  addSum(*getEntry(1).add_tasks()->mutable_body(), "dp", "[6:micro]");
  for (int microBatch : {0, 1, 2})
    for (int task : {0, 1})
      addCall(1, task, microBatch);
  EXPECT_EQ(getError(), "");
  getList(1).SwapElements(3, 5);
  EXPECT_THAT(getError(), HasSubstr("in micro-batch 1\n  rank 1 waits for rank 0"));
  addCall(1, 2, 0);
  EXPECT_EQ(getError(), "entry 'train' of rank 1: a Call runs task 2 of 2");
}

TEST_F(DeadlockTest, ProvesEveryEntryButTheCheck) {
  reset("dp=2", 2);
  model.mutable_programs(1)->add_entries()->set_name("check");
  EXPECT_EQ(getError(), "");
  proto::Entry &entry = *model.mutable_programs(1)->add_entries();
  entry.set_name("evaluate");
  addSum(*entry.mutable_instructions(), "dp");
  EXPECT_EQ(getError(), "entry 'evaluate' of rank 0: only other ranks have it");
  model.mutable_programs(0)->add_entries()->set_name("evaluate");
  EXPECT_THAT(getError(), HasSubstr("entry 'evaluate' would deadlock"));
}

TEST_F(DeadlockTest, ProvesPlannedPipelinesOfTheLargestMesh) {
  for (const PipelineShape &shape : getShapes(4)) {
    reset("pp=4,dp=4096", 4, 64, 4096);
    std::vector<Link> links;
    for (int chunk = 1; chunk < shape.getNumChunks(); ++chunk) {
      links.push_back({{TaskKind::Forward, chunk - 1}, {TaskKind::Forward, chunk}});
      links.push_back({{TaskKind::Backward, chunk}, {TaskKind::Backward, chunk - 1}});
    }
    std::vector<ChunkCost> costs(shape.getNumChunks());
    auto lists = planActions(makeSchedule(shape, 64, costs), costs, links);
    for (int stage = 0; stage < 4; ++stage) {
      addSum(*getEntry(stage).add_tasks()->mutable_body(), "dp", "[4]",
             "stages(" + std::to_string(stage) + ")");
      for (auto [kind, task, link] : lists[stage])
        if (kind == Action::Kind::Run)
          addCall(stage, 0, task.microBatch);
        else if (kind == Action::Kind::Send || kind == Action::Kind::Receive)
          addTransfer(getList(stage), shape.getStage(links[link].from.chunk),
                      shape.getStage(links[link].to.chunk))
              .set_micro_batch(task.microBatch);
      addSum(getList(stage), "pp");
    }
    EXPECT_EQ(getError(), "") << shape;
    getList(2).RemoveLast();
    EXPECT_THAT(getError(), EndsWith("rank 8192 (stage 2) has finished")) << shape;
  }
}

} // namespace
} // namespace autopar
