#include "TestSupport.h"
#include "autopar-c/Checkpoint.h"
#include "autopar-c/Interrupt.h"
#include "autopar-c/Runtime.h"
#include "autopar/Core/Executable.h"
#include "autopar/Core/File.h"

namespace autopar::test {
namespace {

struct Pool {
  static void *allocate(void *context, size_t size) {
    Pool &own = *static_cast<Pool *>(context);
    if (own.left-- == 0 || size > own.largest)
      return nullptr;
    ++own.live;
    return std::memset(::operator new(size, std::align_val_t{64}), 0xff, size);
  }
  static void release(void *context, void *memory) {
    --static_cast<Pool *>(context)->live;
    ::operator delete(memory, std::align_val_t{64});
  }

  int live = 0, left = 1000;
  size_t largest = SIZE_MAX;
};

class CApiTest : public testing::Test {
protected:
  void SetUp() override {
    ASSERT_EQ(autoparExecutableParse(bytes.data(), bytes.size(), "model", &executable), AUTOPAR_OK);
    ASSERT_EQ(autoparOutputsCreate(&outputs), AUTOPAR_OK);
  }

  void TearDown() override {
    autoparTrainerDestroy(trainer);
    autoparOutputsDestroy(outputs);
    autoparExecutableDestroy(executable);
  }

  float getLoss() const {
    size_t count = 0;
    const AutoparNamedTensor *tensors = autoparOutputsTensors(outputs, &count);
    EXPECT_EQ(count, 1U);
    EXPECT_STREQ(tensors->name, "loss");
    return *static_cast<float *>(tensors->tensor.data);
  }

  static void expectError(AutoparStatus status, const std::string &text) {
    EXPECT_EQ(status, AUTOPAR_ERROR);
    EXPECT_THAT(autoparLastError(), testing::HasSubstr(text));
  }

  std::string bytes = serializeExecutable(makePickModel(2));
  PickWeights weights;
  Array<int64_t> ids = makeIntegers({4}, {0, 4, 4, 2});
  AutoparNamedTensor batch{"ids", ids.getTensor()};
  AutoparExecutable *executable = nullptr;
  AutoparOutputs *outputs = nullptr;
  AutoparTrainer *trainer = nullptr;
};

TEST_F(CApiTest, DescribesAnExecutable) {
  EXPECT_THAT(autoparExecutableReport(executable), testing::EndsWith(R"("world_size":2})"));
  size_t count = 0;
  const AutoparTensorInfo *state = autoparExecutableState(executable, &count);
  ASSERT_EQ(count, 4U);
  ASSERT_EQ(state[0].numNames, 2U);
  EXPECT_STREQ(state[0].names[1], "head");
  EXPECT_EQ(state[1].role, AUTOPAR_ROLE_BUFFER);
  EXPECT_EQ(printShape({state[1].shape, state[1].rank}), "[2, 3]");
  const AutoparTensorInfo *inputs = autoparExecutableInputs(executable, &count);
  ASSERT_EQ(count, 2U);
  EXPECT_EQ(getName(inputs[0].dtype), "i64");
  EXPECT_EQ(inputs[1].role, AUTOPAR_ROLE_ARGUMENT);
}

TEST_F(CApiTest, TrainsAfterTheExecutableIsDestroyed) {
  ASSERT_EQ(autoparTrainerCreate(executable, nullptr, weights.list.data(), 3, &trainer),
            AUTOPAR_OK);
  autoparExecutableDestroy(std::exchange(executable, nullptr));
  double rate = 1;
  ASSERT_EQ(autoparTrainerStep(trainer, &batch, 1, &rate, outputs), AUTOPAR_OK);
  EXPECT_EQ(getLoss(), 37);
  ASSERT_EQ(autoparTrainerEvaluate(trainer, &batch, 1, outputs), AUTOPAR_OK);
  EXPECT_EQ(getLoss(), 31);
  ASSERT_EQ(autoparTrainerCopyState(trainer, "embed", &weights.list[0].tensor), AUTOPAR_OK);
  EXPECT_THAT(weights.embed.values, testing::ElementsAre(0, 2, 3, 8, 14));
}

TEST_F(CApiTest, FillsAnEmptyTrainerAndAddsAnExecutable) {
  Pool pool;
  AutoparOptions *options = nullptr;
  ASSERT_EQ(autoparOptionsCreate(&options), AUTOPAR_OK);
  ASSERT_EQ(autoparOptionsSetAllocator(options, Pool::allocate, Pool::release, &pool), AUTOPAR_OK);
  ASSERT_EQ(autoparTrainerCreateEmpty(&executable, 1, options, &trainer), AUTOPAR_OK);
  autoparOptionsDestroy(options);
  for (const AutoparNamedTensor &weight : weights.list)
    ASSERT_EQ(autoparTrainerSetState(trainer, weight.name, &weight.tensor), AUTOPAR_OK);
  expectError(autoparTrainerSetState(trainer, "absent", &batch.tensor), "'absent'");
  expectError(autoparTrainerSetState(trainer, "embed", &batch.tensor), "'embed'");
  ASSERT_EQ(autoparTrainerAcceptState(trainer), AUTOPAR_OK);
  AutoparArgument rate{"lr", 1};
  AutoparCall call{1, 0, 0, &batch, 1, &rate, 1, nullptr};
  ASSERT_EQ(autoparTrainerRun(trainer, &call, outputs), AUTOPAR_OK);
  EXPECT_EQ(getLoss(), 37);

  proto::Executable larger = makePickModel(2);
  for (proto::Program &program : *larger.mutable_programs())
    program.set_scratch_bytes(program.scratch_bytes() + 4096);
  bytes = serializeExecutable(larger);
  autoparExecutableDestroy(executable);
  ASSERT_EQ(autoparExecutableParse(bytes.data(), bytes.size(), "larger", &executable), AUTOPAR_OK);
  int index = -1;
  pool.largest = 4096;
  expectError(autoparTrainerAddExecutable(trainer, executable, &index), "the allocator refuses");
  pool.largest = SIZE_MAX;
  call = {0, 0, 1, &batch, 1, nullptr, 0, nullptr};
  expectError(autoparTrainerRun(trainer, &call, outputs), "executable");
  ASSERT_EQ(autoparTrainerAddExecutable(trainer, executable, &index), AUTOPAR_OK);
  EXPECT_EQ(index, 1);
  ASSERT_EQ(autoparTrainerRun(trainer, &call, outputs), AUTOPAR_OK);
  EXPECT_EQ(getLoss(), 31);
  autoparTrainerDestroy(std::exchange(trainer, nullptr));
  EXPECT_EQ(pool.live, 0);
}

TEST_F(CApiTest, RunsOnABatchBuffer) {
  ASSERT_EQ(autoparTrainerCreate(executable, nullptr, weights.list.data(), 3, &trainer),
            AUTOPAR_OK);
  AutoparBatchBuffer *buffer = nullptr;
  ASSERT_EQ(autoparBatchBufferCreate(trainer, &buffer), AUTOPAR_OK);
  double rate = 1;
  AutoparCall call{1, 0, -1, nullptr, 0, nullptr, 0, &rate};
  expectError(autoparTrainerRunBuffer(trainer, &call, buffer, outputs), "empty");
  ASSERT_EQ(autoparBatchBufferFill(buffer, &batch, 1, 0, -1), AUTOPAR_OK);
  std::ranges::fill(ids.values, 0);
  ASSERT_EQ(autoparTrainerRunBuffer(trainer, &call, buffer, outputs), AUTOPAR_OK);
  EXPECT_EQ(getLoss(), 37);

  // It keeps its batch when the trainer's memory is laid out anew.
  int index = 0;
  ASSERT_EQ(autoparTrainerAddExecutable(trainer, executable, &index), AUTOPAR_OK);
  call.trains = 0;
  ASSERT_EQ(autoparTrainerRunBuffer(trainer, &call, buffer, outputs), AUTOPAR_OK);
  EXPECT_EQ(getLoss(), 31);
  call.executable = index;
  expectError(autoparTrainerRunBuffer(trainer, &call, buffer, outputs), "filled for executable 0");
  expectError(autoparBatchBufferFill(buffer, &batch, 1, 0, index),
              "when the batch buffer was made");

  Array<int64_t> first = makeIntegers({2}, {0, 4}), second = makeIntegers({2}, {4, 2});
  std::array<AutoparNamedTensor, 2> shards = {
      {{"ids", first.getTensor()}, {"ids", second.getTensor()}}};
  ASSERT_EQ(autoparBatchBufferFill(buffer, shards.data(), 2, 1, -1), AUTOPAR_OK);
  call.executable = -1;
  ASSERT_EQ(autoparTrainerRunBuffer(trainer, &call, buffer, outputs), AUTOPAR_OK);
  EXPECT_EQ(getLoss(), 31);

  expectError(autoparBatchBufferFill(buffer, shards.data(), 1, 0, -1), "has shape [2]");
  expectError(autoparTrainerRunBuffer(trainer, &call, buffer, outputs), "empty");
  expectError(autoparTrainerRunBuffer(trainer, &call, nullptr, outputs), "the buffer is NULL");
  call.numTensors = 1;
  expectError(autoparTrainerRunBuffer(trainer, &call, buffer, outputs), "neither tensors");
  autoparTrainerDestroy(std::exchange(trainer, nullptr));
  EXPECT_EQ(autoparBatchBufferFill(buffer, &batch, 1, 0, -1), AUTOPAR_OK);
  autoparBatchBufferDestroy(buffer);
}

TEST_F(CApiTest, SavesInTheBackground) {
  ASSERT_EQ(autoparTrainerCreate(executable, nullptr, weights.list.data(), 3, &trainer),
            AUTOPAR_OK);
  TemporaryFolder root;
  std::string folder = root / "run";
  int64_t number = 7;
  ASSERT_EQ(autoparTrainerSaveInBackground(trainer, folder.c_str(), nullptr, 0, nullptr),
            AUTOPAR_OK);
  for (int64_t expected : {0, -1}) {
    ASSERT_EQ(autoparTrainerWaitForSave(trainer, &number), AUTOPAR_OK);
    EXPECT_EQ(number, expected);
  }
  AutoparSave *save = nullptr;
  expectError(autoparTrainerSaveInBackground(trainer, nullptr, "", 0, &save), "folder is NULL");
  expectError(autoparSaveWait(save), "save is NULL");
  ASSERT_EQ(autoparTrainerSaveInBackground(trainer, folder.c_str(), "1", 1, &save), AUTOPAR_OK);
  autoparTrainerDestroy(std::exchange(trainer, nullptr));
  EXPECT_EQ(autoparSaveIsDone(save), 1);
  EXPECT_EQ(autoparSaveWait(save), AUTOPAR_OK);
  EXPECT_EQ(autoparSaveNumber(save), 1);
  autoparSaveDestroy(save);
  EXPECT_TRUE(std::filesystem::exists(folder + "/1/manifest.json"));
  EXPECT_FALSE(std::filesystem::exists(folder + "/0"));
}

TEST_F(CApiTest, TimesTheLastStep) {
  ASSERT_EQ(autoparTrainerCreate(executable, nullptr, weights.list.data(), 3, &trainer),
            AUTOPAR_OK);
  ASSERT_EQ(autoparExecutableNumRanks(executable), 2);
  double wall = -1;
  AutoparRankTiming ranks[2] = {{-1, -1}, {-1, -1}};
  ASSERT_EQ(autoparTrainerEvaluate(trainer, &batch, 1, outputs), AUTOPAR_OK);
  expectError(autoparTrainerTimings(trainer, &wall, ranks, 2), "run a step first");

  // A rank's time lies within the step's, which a sum over several steps would not.
  for (int step = 0; step < 200; ++step)
    ASSERT_EQ(autoparTrainerStep(trainer, &batch, 1, nullptr, outputs), AUTOPAR_OK);
  ASSERT_EQ(autoparTrainerTimings(trainer, &wall, ranks, 2), AUTOPAR_OK);
  for (const AutoparRankTiming &rank : ranks) {
    EXPECT_GE(rank.blockedSeconds, 0);
    EXPECT_LE(rank.blockedSeconds, rank.seconds);
    EXPECT_LE(rank.seconds, wall);
  }

  ASSERT_EQ(autoparTrainerEvaluate(trainer, &batch, 1, outputs), AUTOPAR_OK);
  ids.values[0] = 5;
  expectError(autoparTrainerStep(trainer, &batch, 1, nullptr, outputs), "index 5");
  double wallLater = -1;
  AutoparRankTiming later[2];
  ASSERT_EQ(autoparTrainerTimings(trainer, &wallLater, later, 2), AUTOPAR_OK);
  EXPECT_EQ(wallLater, wall);
  EXPECT_EQ(later[1].seconds, ranks[1].seconds);
  expectError(autoparTrainerTimings(trainer, &wall, ranks, 1), "2 elements");
  expectError(autoparTrainerTimings(trainer, nullptr, ranks, 2), "NULL");
}

TEST_F(CApiTest, TakesEachRanksOwnShard) {
  ASSERT_EQ(autoparTrainerCreate(executable, nullptr, weights.list.data(), 3, &trainer),
            AUTOPAR_OK);
  size_t count = 0;
  const int *ranks = autoparTrainerRanks(trainer, &count);
  ASSERT_EQ(std::vector(ranks, ranks + count), (std::vector{0, 1}));
  AutoparInterval rows{};
  ASSERT_EQ(autoparExecutableInputShard(executable, 0, 1, 0, &rows, 1, &count), AUTOPAR_OK);
  EXPECT_EQ(std::tuple(count, rows.begin, rows.end), std::tuple(1U, 2, 4));
  expectError(autoparExecutableInputShard(executable, 0, 2, 0, nullptr, 0, &count), "no rank 2");
  expectError(autoparExecutableInputShard(executable, 0, 0, 1, nullptr, 0, &count), "dimension 1");

  ASSERT_EQ(autoparTrainerEvaluate(trainer, &batch, 1, outputs), AUTOPAR_OK);
  float whole = getLoss();
  Array<int64_t> first = makeIntegers({2}, {0, 4}), second = makeIntegers({2}, {4, 2});
  AutoparNamedTensor shards[] = {{"ids", first.getTensor()}, {"ids", second.getTensor()}};
  ASSERT_EQ(autoparTrainerStepOnShards(trainer, shards, 2, nullptr, outputs), AUTOPAR_OK);
  EXPECT_EQ(getLoss(), whole);

  expectError(autoparTrainerEvaluateOnShards(trainer, shards, 1, outputs),
              "each of this process's 2");
  shards[1] = batch;
  expectError(autoparTrainerEvaluateOnShards(trainer, shards, 2, outputs),
              "rank 1: the shard of input 'ids'");
}

TEST_F(CApiTest, DropsAnInterruptedStepAndStopsOnAnAbort) {
  ASSERT_EQ(autoparTrainerCreate(executable, nullptr, weights.list.data(), 3, &trainer),
            AUTOPAR_OK);
  ASSERT_EQ(autoparTrainerEvaluate(trainer, &batch, 1, outputs), AUTOPAR_OK);
  float before = getLoss();
  AutoparInterrupt *interrupt = nullptr;
  ASSERT_EQ(autoparInterruptCreate(&interrupt), AUTOPAR_OK);
  autoparInterruptObey(interrupt);
  EXPECT_EQ(autoparInterruptRequest(interrupt), 1);
  EXPECT_EQ(autoparTrainerStep(trainer, &batch, 1, nullptr, outputs), AUTOPAR_INTERRUPTED);
  autoparInterruptObey(nullptr);
  autoparInterruptDestroy(interrupt);
  ASSERT_EQ(autoparTrainerStep(trainer, &batch, 1, nullptr, outputs), AUTOPAR_OK);
  EXPECT_EQ(getLoss(), before);

  ASSERT_EQ(autoparTrainerAbort(trainer, "enough"), AUTOPAR_OK);
  expectError(autoparTrainerStep(trainer, &batch, 1, nullptr, outputs), "aborted");
}

TEST_F(CApiTest, UsesTheEmbeddersAllocator) {
  Pool pool;
  AutoparOptions *options = nullptr;
  ASSERT_EQ(autoparOptionsCreate(&options), AUTOPAR_OK);
  ASSERT_EQ(autoparOptionsSetAllocator(options, Pool::allocate, Pool::release, &pool), AUTOPAR_OK);
  ASSERT_EQ(autoparTrainerCreate(executable, options, weights.list.data(), 3, &trainer),
            AUTOPAR_OK);
  EXPECT_GT(pool.live, 0);
  int32_t steps = -1;
  DLTensor counter = makeTensor(&steps, getHostType(proto::I32), {});
  ASSERT_EQ(autoparTrainerCopyState(trainer, "steps", &counter), AUTOPAR_OK);
  EXPECT_EQ(steps, 0);
  autoparTrainerDestroy(trainer);
  EXPECT_EQ(pool.live, 0);

  pool.left = 3;
  expectError(autoparTrainerCreate(executable, options, weights.list.data(), 3, &trainer),
              "the allocator refuses");
  EXPECT_EQ(pool.live, 0);
  autoparOptionsDestroy(options);
}

TEST_F(CApiTest, ReadsFiles) {
  TemporaryFolder folder;
  writeFile(folder / "model", bytes);
  saveTensors(folder / "weights", weights.list);
  autoparExecutableDestroy(executable);
  ASSERT_EQ(autoparExecutableRead((folder / "model").c_str(), &executable), AUTOPAR_OK);
  ASSERT_EQ(
      autoparTrainerCreateFromFile(executable, nullptr, (folder / "weights").c_str(), &trainer),
      AUTOPAR_OK);
  ASSERT_EQ(autoparTrainerStep(trainer, &batch, 1, nullptr, outputs), AUTOPAR_OK);
  EXPECT_EQ(getLoss(), 37);
}

TEST_F(CApiTest, ReportsRefusals) {
  AutoparExecutable *damaged = executable;
  expectError(autoparExecutableParse(bytes.data(), bytes.size() / 2, "half", &damaged), "half");
  EXPECT_EQ(damaged, nullptr);
  expectError(autoparExecutableRead("/absent/model", &damaged), "/absent/model");
  AutoparOptions *options = nullptr;
  ASSERT_EQ(autoparOptionsCreate(&options), AUTOPAR_OK);
  ASSERT_EQ(autoparOptionsSetTransport(options, "pigeon"), AUTOPAR_OK);
  expectError(autoparTrainerCreate(executable, options, weights.list.data(), 3, &trainer),
              "'pigeon'");
  autoparOptionsDestroy(options);
  expectError(autoparTrainerCreate(executable, nullptr, nullptr, 0, &trainer), "lack 'embed'");
}

TEST_F(CApiTest, RefusesNullPointers) {
  expectError(autoparExecutableRead(nullptr, nullptr), "NULL");
  expectError(autoparTrainerCreate(nullptr, nullptr, nullptr, 0, &trainer), "NULL");
  expectError(autoparTrainerStep(nullptr, &batch, 1, nullptr, outputs), "NULL");
  ASSERT_EQ(autoparTrainerCreate(executable, nullptr, weights.list.data(), 3, &trainer),
            AUTOPAR_OK);
  expectError(autoparTrainerStep(trainer, nullptr, 1, nullptr, outputs), "NULL");
  expectError(autoparTrainerEvaluate(trainer, &batch, 1, nullptr), "NULL");
  expectError(autoparTrainerCopyState(trainer, "embed", nullptr), "NULL");
  batch.tensor.data = nullptr;
  expectError(autoparTrainerEvaluate(trainer, &batch, 1, outputs), "input 'ids' has no data");
  batch.name = nullptr;
  expectError(autoparTrainerEvaluate(trainer, &batch, 1, outputs), "NULL");
}

} // namespace
} // namespace autopar::test
