#include "TestSupport.h"
#include "autopar/Core/Executable.h"
#include "autopar/Executable/Workspace.h"
#include "autopar/IO/Safetensors.h"
#include "autopar/Runtime/Trainer.h"

namespace autopar::test {
namespace {

using testing::ElementsAre;
using Bytes = std::vector<uint8_t>;

constexpr int numMicroBatches = 3;

proto::Buffer scratch(int64_t offset, int64_t bytes, int frame = 0) {
  proto::Buffer buffer = makeBuffer(proto::Buffer::SCRATCH, offset, bytes);
  buffer.set_frame(frame);
  return buffer;
}

void describe(proto::Tensor &tensor, const char *name, proto::Tensor::Role role, proto::DType dtype,
              const std::string &layout) {
  tensor.add_names(name);
  tensor.set_role(role);
  tensor.set_dtype(dtype);
  tensor.set_layout(layout);
}

/// A pipeline of three stages that passes the input `x` from the first to the last, which stores it
/// in its buffer `y`. The middle stage has no part in it. All transfers are in flight at once, and
/// the frames lie in the reverse order of their micro-batches.
struct Relay {
  proto::DType dtype = proto::I16;
  Shape shape = {5, 2};
  /// The layout of `x` and `y`, and that of their micro-batches.
  std::string unsharded = "[5, 2]", timed = "[5:micro, 2]";
  /// The elements of each micro-batch.
  std::vector<int64_t> elements = {4, 4, 2};

  proto::Executable build() const {
    proto::Executable model;
    model.set_mesh("pp=3");
    model.set_micro_batches(numMicroBatches);
    describe(*model.add_inputs(), "x", proto::Tensor::BATCH, dtype, unsharded + " stages(0)");
    describe(*model.add_state(), "y", proto::Tensor::BUFFER, dtype, unsharded + " stages(2)");
    for (int stage = 0; stage < 3; ++stage) {
      proto::Program &program = *model.add_programs();
      program.add_ranks(stage);
      program.set_scratch_bytes(1024);
      program.set_state_bytes(stage == 2 ? getBytes() : 0);
      *program.add_inputs() = scratch(0, stage == 0 ? getBytes() : 0);
      *program.add_state() = makeBuffer(proto::Buffer::STATE, 0, program.state_bytes());
      proto::Entry &entry = *program.add_entries();
      entry.set_name("train");
      if (stage != 1)
        addInstructions(entry, /*isSender=*/stage == 0);
    }
    return model;
  }

  int64_t getBytes() const { return Shard::full(shape).getNumElements() * getByteWidth(dtype); }
  int64_t getBytes(int time) const { return elements[time] * getByteWidth(dtype); }
  static int64_t getFrame(int time) { return 768 - 128 * time; }

  /// One task for each run of micro-batches of one size. A scalar is the same at all times.
  void addCall(proto::Entry &entry, int time, bool isSender) const {
    if (time == 0 || elements[time] != elements[time - 1]) {
      proto::Repeat &task = *entry.add_tasks();
      task.set_first(time);
      proto::Buffer rows =
          makeBuffer(isSender ? proto::Buffer::SCRATCH : proto::Buffer::STATE, 0, getBytes(time));
      for (int earlier = 0; earlier < time; ++earlier)
        rows.set_offset(rows.offset() + getBytes(earlier));
      rows.set_step(shape.empty() ? 0 : getBytes(time));
      proto::Copy &copy = *task.add_body()->mutable_copy();
      *copy.mutable_source() = isSender ? rows : scratch(8, getBytes(time), 2);
      *copy.mutable_target() = isSender ? scratch(8, getBytes(time), 2) : rows;
    }
    proto::Repeat &task = *entry.mutable_tasks()->rbegin();
    task.set_count(task.count() + 1);
    proto::Call &call = *entry.add_instructions()->mutable_call();
    call.set_task(entry.tasks_size() - 1);
    call.set_micro_batch(time);
    call.add_frames(0);
    call.add_frames(getFrame(time));
  }

  void addInstructions(proto::Entry &entry, bool isSender) const {
    std::vector<int> starts;
    for (int time = 0; time < numMicroBatches; ++time) {
      if (isSender)
        addCall(entry, time, isSender);
      starts.push_back(entry.instructions_size());
      proto::Collective &transfer = *entry.add_instructions()->mutable_start();
      transfer.set_kind(proto::Collective::EXCHANGE);
      transfer.set_dtype(dtype);
      transfer.set_source_layout(timed + " stages(0)");
      transfer.set_target_layout(timed + " stages(2)");
      transfer.set_micro_batch(time);
      *(isSender ? transfer.mutable_source() : transfer.mutable_target()) =
          scratch(getFrame(time) + 8, getBytes(time));
    }
    for (int time = 0; time < numMicroBatches; ++time) {
      entry.add_instructions()->set_wait(starts[time]);
      if (!isSender)
        addCall(entry, time, isSender);
    }
  }

  DLTensor view(const Bytes &bytes) const {
    return makeTensor(bytes.data(), getHostType(dtype), shape);
  }

  void expectDelivery() const {
    SCOPED_TRACE(std::string(getName(dtype)) + " " + timed);
    Bytes initial(getBytes(), 1), x(getBytes()), y(getBytes());
    for (size_t i = 0; i < x.size(); ++i)
      x[i] = dtype == proto::BOOL ? i % 3 % 2 : i + 2;
    Trainer trainer(std::make_shared<LoadedExecutable>(build(), "model"), TrainerOptions(),
                    {{{"y", view(initial)}}}, UnknownWeights::Refuse);
    trainer.copyState("y", view(y));
    EXPECT_EQ(y, initial);
    Outputs outputs;
    trainer.step({{{"x", view(x)}}}, std::nullopt, outputs);
    trainer.copyState("y", view(y));
    EXPECT_EQ(y, x);

    TemporaryFolder folder;
    trainer.saveWeights(folder / "y.safetensors");
    SafetensorsFile file(folder / "y.safetensors");
    const auto *saved = reinterpret_cast<const uint8_t *>(getData(file.getTensors()[0].tensor));
    EXPECT_EQ(Bytes(saved, saved + x.size()), x);
  }
};

TEST(Call, CarriesEveryDtypeToAStageThatAloneHoldsTheState) {
  for (const char *value : {"0", "1"}) {
    Setting poison("AUTOPAR_POISON", value), eager("AUTOPAR_EAGER_WAIT", value);
    for (int number = proto::F32; number <= proto::DType_MAX; ++number) {
      auto dtype = static_cast<proto::DType>(number);
      Relay{dtype}.expectDelivery();
      Relay{dtype, {}, "[]", "[]", {1, 1, 1}}.expectDelivery();
      Relay{dtype, {2, 3}, "[2, 3]", "[2:micro, 3]", {3, 3, 0}}.expectDelivery();
      Relay{dtype, {3, 0}, "[3, 0]", "[3:micro, 0]", {0, 0, 0}}.expectDelivery();
    }
  }
}

class CallTest : public testing::Test {
protected:
  proto::Entry &getEntry() { return *model.mutable_programs(0)->mutable_entries(0); }
  /// The call for micro-batch 1, which is the second of task 0.
  proto::Call &getCall() { return *getEntry().mutable_instructions(2)->mutable_call(); }
  proto::Repeat &getTask() { return *getEntry().mutable_tasks(0); }
  proto::Buffer &getFramed() {
    return *getTask().mutable_body(0)->mutable_copy()->mutable_target();
  }

  void expectRefusal(const std::string &expectedError) {
    EXPECT_REFUSAL(LoadedExecutable(model, "a.apx"), expectedError);
    model = Relay().build();
  }

  proto::Executable model = Relay().build();
};

TEST_F(CallTest, GivesACollectiveInATaskItsMicroBatchStepAndFrame) {
  for (proto::Program &program : *model.mutable_programs()) {
    proto::Entry &entry = *program.mutable_entries(0);
    entry.clear_instructions();
    entry.clear_tasks();
    proto::Repeat &task = *entry.add_tasks();
    task.set_first(1);
    task.set_count(2);
    proto::Collective &reduce = *task.add_body()->mutable_start();
    reduce.set_kind(proto::Collective::ALL_REDUCE);
    reduce.set_dtype(proto::F32);
    reduce.set_source_layout("[3:micro] partial(pp)");
    reduce.set_target_layout("[3:micro]");
    *reduce.mutable_source() = scratch(16, 4, 1);
    reduce.mutable_source()->set_step(4);
    *reduce.mutable_target() = scratch(512, 4);
    task.add_body()->set_wait(0);
    for (int time : {2, 1}) {
      proto::Call &call = *entry.add_instructions()->mutable_call();
      call.set_micro_batch(time);
      call.add_frames(int64_t{100} * time);
    }
  }
  LoadedExecutable loaded(model, "model");
  const proto::Entry &entry = loaded.getProgram(1).entries(0);
  ASSERT_EQ(entry.instructions_size(), 4);
  auto summarize = [&](int index) {
    const proto::Collective &start = entry.instructions(index).start();
    return std::vector<int64_t>{start.micro_batch(), start.source().offset(),
                                start.target().offset(), entry.instructions(index + 1).wait()};
  };
  EXPECT_THAT(summarize(0), ElementsAre(2, 220, 512, 0));
  EXPECT_THAT(summarize(2), ElementsAre(1, 116, 512, 2));
}

TEST_F(CallTest, RefusesMalformedCalls) {
  getCall().set_task(2);
  expectRefusal("the Call at instruction 2: it names task 2, but the entry has 2");
  getCall().set_task(-1);
  expectRefusal("it names task -1");
  getCall().set_micro_batch(2);
  expectRefusal("it is for micro-batch 2, but task 0 is for [0, 2)");
  getCall().set_task(1);
  expectRefusal("it is for micro-batch 1, but task 1 is for [2, 3)");
  getCall().mutable_frames()->RemoveLast();
  expectRefusal("a buffer lies in frame 2, but the Call gives 1");
  getCall().set_frames(1, INT64_MAX);
  expectRefusal("the offset of frame 2 is too large");
  getCall().set_frames(1, 1024);
  expectRefusal("the target lies outside its memory");
  getCall().set_frames(1, -9);
  expectRefusal("the target lies outside its memory");
  getEntry().mutable_instructions(6)->set_wait(2);
  expectRefusal("instruction 6: it waits for no running collective");
  getEntry().mutable_instructions(1)->mutable_start()->set_micro_batch(3);
  expectRefusal("a collective is in micro-batch 3 of 3");
}

TEST_F(CallTest, RefusesMalformedTasks) {
  getTask().set_count(4);
  expectRefusal("task 0: it reaches outside the 3 micro-batches");
  getTask().add_body()->mutable_call();
  expectRefusal("task 0: its body holds a Call");
  getTask().add_body()->mutable_repeat();
  expectRefusal("task 0: its body holds another Repeat");
  getTask().add_body()->set_wait(0);
  expectRefusal("task 0: instruction 1: it waits for no running collective");
  getFramed().set_frame(-1);
  expectRefusal("a buffer lies in frame -1");
  getFramed().set_step(INT64_MAX);
  expectRefusal("step is too large");
}

TEST_F(CallTest, RefusesFramesAndCallsOutOfPlace) {
  *getEntry().add_instructions()->mutable_zero() = scratch(64, 8, 1);
  expectRefusal("the target has a frame outside a task");
  *getEntry().add_instructions()->mutable_repeat() = getTask();
  expectRefusal("the target has a frame outside a task");
  model.mutable_programs(0)->mutable_inputs(0)->set_frame(1);
  expectRefusal("an input has a frame outside a task");
  *getEntry().add_instructions()->mutable_repeat()->add_body()->mutable_call() = getCall();
  expectRefusal("the Repeat at instruction 9: its body holds a Call");
}

TEST_F(CallTest, RefusesToUnrollWithoutBound) {
  getTask().mutable_body(0)->set_location(std::string(1 << 20, 'x'));
  for (int i = 0; i < 2048; ++i)
    *getEntry().add_instructions()->mutable_call() = getCall();
  expectRefusal("would take more than 2 GiB");
}

TEST_F(CallTest, TheWorkspaceCoversTheTasks) {
  EXPECT_EQ(workspaceBytes(getEntry()), 0);
  proto::Matmul &matmul = *getTask().add_body()->mutable_matmul();
  matmul.set_dtype(proto::BF16);
  matmul.set_m(4);
  matmul.set_n(4);
  matmul.set_k(4);
  EXPECT_EQ(workspaceBytes(getEntry()), 3 * 4 * 4 * sizeof(float));
}

} // namespace
} // namespace autopar::test
