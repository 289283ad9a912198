#include "TestSupport.h"
#include "autopar/Runtime/Trainer.h"

namespace autopar::test {
namespace {

using testing::ElementsAre;

/// The model of makePickModel(2), whose ranks pick one id in each of two micro-batches. Each
/// micro-batch also gathers its ids, while a collective that started before the loop is in flight.
class RepeatTest : public testing::Test {
protected:
  RepeatTest() { reset(); }

  static proto::Buffer scratch(int64_t offset, int64_t bytes, int64_t step = 0) {
    proto::Buffer buffer = makeBuffer(proto::Buffer::SCRATCH, offset, bytes);
    buffer.set_step(step);
    return buffer;
  }

  static void gather(proto::Instruction &instruction, const char *from, const char *to,
                     const proto::Buffer &source, const proto::Buffer &target) {
    proto::Collective &collective = *instruction.mutable_start();
    collective.set_kind(proto::Collective::ALL_GATHER);
    collective.set_dtype(proto::I64);
    collective.set_source_layout(from);
    collective.set_target_layout(to);
    *collective.mutable_source() = source;
    *collective.mutable_target() = target;
  }

  void reset() {
    model = makePickModel(2);
    model.set_micro_batches(2);
    for (proto::Program &program : *model.mutable_programs()) {
      program.set_scratch_bytes(320);
      program.mutable_rank_tables(0)->add_values(1);
      proto::Entry &entry = *program.mutable_entries(1);
      proto::Entry plain = entry;
      entry.clear_instructions();
      *entry.add_instructions() = plain.instructions(0);
      gather(*entry.add_instructions(), "[4:dp]", "[4]", scratch(0, 16), scratch(256, 32));

      proto::Repeat &repeat = *entry.add_instructions()->mutable_repeat();
      repeat.set_count(2);
      gather(*repeat.add_body(), "[2:dp, 2:micro]", "[2, 2:micro]", scratch(0, 8, 8),
             scratch(288, 16, 16));
      proto::Launch &pick = *repeat.add_body()->mutable_launch() = plain.instructions(1).launch();
      pick.mutable_arguments(0)->set_offset(8);
      *pick.mutable_arguments(1) = scratch(0, 8, 8);
      repeat.add_body()->set_wait(0);

      *entry.add_instructions() = plain.instructions(2);
      entry.add_instructions()->set_wait(3);
      entry.add_instructions()->set_wait(1);
      proto::Output &gathered = *entry.add_outputs();
      gathered.set_name("gathered");
      gathered.set_dtype(proto::I64);
      gathered.add_shape(8);
      *gathered.mutable_buffer() = scratch(256, 64);
    }
  }

  proto::Instruction &getInstruction(int index) {
    return *model.mutable_programs(1)->mutable_entries(1)->mutable_instructions(index);
  }
  proto::Repeat &getRepeat() { return *getInstruction(2).mutable_repeat(); }
  proto::Collective &getGather() { return *getRepeat().mutable_body(0)->mutable_start(); }

  void expectRefusal(const std::string &expectedError) {
    EXPECT_REFUSAL(LoadedExecutable(model, "a.apx"), expectedError);
    reset();
  }

  proto::Executable model;
};

TEST_F(RepeatTest, RunsEachMicroBatchWithAndWithoutTheDebugSwitches) {
  for (const char *value : {"0", "1"}) {
    Setting poison("AUTOPAR_POISON", value), eager("AUTOPAR_EAGER_WAIT", value);
    Trainer trainer(std::make_shared<LoadedExecutable>(model, "model"), TrainerOptions(),
                    PickWeights().list, UnknownWeights::Refuse);
    Outputs outputs;
    trainer.evaluate({{{"ids", makeIntegers({4}, {0, 4, 3, 2}).getTensor()}}}, outputs);
    EXPECT_EQ(*static_cast<float *>(outputs.getTensors()[0].tensor.data), 29);
    const auto *ids = static_cast<int64_t *>(outputs.getTensors()[1].tensor.data);
    EXPECT_THAT(std::vector(ids, ids + 8), ElementsAre(0, 4, 3, 2, 0, 3, 4, 2));
  }
}

TEST_F(RepeatTest, CountsStepsFromItsOwnFirstIteration) {
  model.set_micro_batches(5);
  for (proto::Program &program : *model.mutable_programs()) {
    proto::Repeat &repeat = *program.mutable_entries(1)->mutable_instructions(2)->mutable_repeat();
    repeat.set_first(3);
    gather(*repeat.mutable_body(0), "[2:dp, 5:micro]", "[2, 5:micro]", scratch(8, 8, -8),
           scratch(288, 16));
  }
  LoadedExecutable loaded(model, "model");
  std::vector<std::pair<int, int64_t>> found;
  for (const proto::Instruction &instruction : loaded.getProgram(0).entries(1).instructions())
    if (const proto::Collective &start = instruction.start(); start.has_micro_batch())
      found.emplace_back(start.micro_batch(), start.source().offset());
  EXPECT_THAT(found, ElementsAre(testing::Pair(3, 8), testing::Pair(4, 0)));
}

TEST_F(RepeatTest, RefusesMalformedLoops) {
  getRepeat().set_first(1);
  expectRefusal("the Repeat at instruction 2: it reaches outside the 2 micro-batches");
  getRepeat().set_count(-1);
  expectRefusal("reaches outside");
  getRepeat().add_body()->mutable_repeat();
  expectRefusal("holds another Repeat");
  getRepeat().mutable_body(2)->set_wait(-1);
  expectRefusal("waits for no running collective");
  getInstruction(4).set_wait(2);
  expectRefusal("instruction 4: it waits for no running collective");
  getRepeat().mutable_body()->RemoveLast();
  expectRefusal("never waited for");
  getGather().mutable_target()->set_step(24);
  expectRefusal("the target lies outside its memory");
  getGather().mutable_target()->set_step(INT64_MAX);
  expectRefusal("step is too large");
  getInstruction(0).mutable_zero()->set_step(8);
  expectRefusal("has a step outside a Repeat");
  getRepeat().set_count(1);
  expectRefusal("disagree about the collectives");
  model.set_micro_batches(-1);
  expectRefusal("micro-batches, not -1");
  model.set_mesh("dp=2,micro=1");
  expectRefusal("already has the axis 'micro'");
}

TEST_F(RepeatTest, RefusesToUnrollWithoutBound) {
  model.set_micro_batches(65536);
  getRepeat().set_count(65536);
  getRepeat().mutable_body(1)->set_location(std::string(40'000, 'x'));
  expectRefusal("would take more than 2 GiB; compile it with fewer");
}

} // namespace
} // namespace autopar::test
