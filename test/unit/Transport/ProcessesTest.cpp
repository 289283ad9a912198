// Jobs in which each rank has a World of its own.

#include "../Runtime/Allocations.h"
#include "../Runtime/TestSupport.h"
#include "../Runtime/TransportSupport.h"
#include "Job.h"
#include "autopar-c/Runtime.h"
#include "autopar/Runtime/Trainer.h"

#include <sched.h>

namespace autopar::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

struct Picker {
  explicit Picker(const WorldOptions &options,
                  const proto::Executable &model = makePickModel(Job::numRanks))
      : trainer(std::make_shared<LoadedExecutable>(model, "model"), {options}, PickWeights().list,
                UnknownWeights::Refuse) {}

  float step(std::vector<int64_t> values = {0, 4, 4, 2}) {
    Array<int64_t> ids = makeIntegers({std::ssize(values)}, values);
    trainer.step({{{"ids", ids.getTensor()}}}, std::nullopt, outputs);
    return *static_cast<float *>(outputs.getTensors()[0].tensor.data);
  }

  std::vector<float> getState(const char *name = "embed", const Shape &shape = {5}) {
    std::vector<float> values(Shard::full(shape).getNumElements());
    trainer.copyState(name, makeTensor(values.data(), getHostType(proto::F32), shape));
    return values;
  }

  Trainer trainer;
  Outputs outputs;
};

using Processes = Job;

TEST_P(Processes, TrainAndGatherTheState) {
  runProcesses([](int rank, const WorldOptions &own) {
    Picker picker(own);
    EXPECT_THAT(picker.trainer.getRanks(), ElementsAre(rank));
    EXPECT_EQ(picker.step(), 37);
    EXPECT_THAT(picker.getState(), ElementsAre(0.5, 2, 3.5, 8, 15));
    EXPECT_THAT(picker.getState("table", {2, 3}), ElementsAre(1, 2, 3, 4, 5, 6));
  });
}

TEST_P(Processes, RefuseTogetherWhatOneRefuses) {
  runProcesses([](int rank, const WorldOptions &own) {
    Picker picker(own);
    EXPECT_THAT([&] { rank == 1 ? picker.step({0, 1}) : picker.step(); },
                refuses("rank 1: ", "'ids'"));
    EXPECT_THAT([&] { picker.step({0, 1, 2, 7}); }, refuses("rank 3: model.py:3", "index 7"));
    EXPECT_THAT([&] { rank == 2 ? picker.trainer.refuseBatch("no data") : void(picker.step()); },
                refuses("rank 2: no data"));
    EXPECT_THAT(picker.getState(), ElementsAre(1, 2, 4, 8, 16));
    EXPECT_EQ(picker.step(), 37);
  });
}

TEST_P(Processes, RefuseCallsWhoseValuesDiffer) {
  runProcesses([](int rank, const WorldOptions &own) {
    Picker picker(own);
    // Rank 2 reads only its own element, which is the same.
    EXPECT_THAT([&] { picker.step({rank == 2 ? 1 : 0, 4, 4, 2}); },
                refuses("ranks 0 and 2", "different batches", "'ids'"));
    Array<int64_t> ids = makeIntegers({4}, {0, 4, 4, 2}), other = makeIntegers({4}, {0, 4, 4, 3});
    std::vector<NamedTensor> batch = {{"ids", ids.getTensor()}};
    std::vector<NamedTensor> uneven = {{"ids", (rank == 3 ? other : ids).getTensor()}};
    Trainer &trainer = picker.trainer;
    EXPECT_THAT([&] { trainer.evaluate(uneven, picker.outputs); }, refuses("ranks 0 and 3"));
    EXPECT_THAT([&] { trainer.step(batch, rank == 1 ? 0.25 : 0.5, picker.outputs); },
                refuses("ranks 0 and 1", "different values for 'lr'"));
    EXPECT_THAT([&] { rank == 1 ? trainer.evaluate(batch, picker.outputs) : void(picker.step()); },
                refuses("one trains and the other evaluates"));
    EXPECT_THAT(picker.getState(), ElementsAre(1, 2, 4, 8, 16));
  });
}

TEST_P(Processes, CompareBatchesThatOnlySomeHavePrefetched) {
  runProcesses([](int rank, const WorldOptions &own) {
    Picker picker(own);
    std::unique_ptr<BatchBuffer> buffer = picker.trainer.createBatchBuffer();
    auto step = [&](int64_t first) {
      if (rank % 2 == 1)
        return picker.step({first, 4, 4, 2});
      Array<int64_t> ids = makeIntegers({4}, {first, 4, 4, 2});
      buffer->fill({{{"ids", ids.getTensor()}}});
      picker.trainer.step(Batch::ofBuffer(*buffer), std::nullopt, picker.outputs);
      return *static_cast<float *>(picker.outputs.getTensors()[0].tensor.data);
    };
    EXPECT_THAT([&] { step(rank == 2 ? 1 : 0); }, refuses("ranks 0 and 2", "different batches"));
    EXPECT_EQ(step(0), 37);
  });
}

TEST_P(Processes, RefuseCallsThatNameDifferentExecutables) {
  runProcesses([](int rank, const WorldOptions &own) {
    Picker picker(own);
    picker.trainer.addExecutable(
        std::make_shared<LoadedExecutable>(makePickModel(Job::numRanks), "second"));
    Array<int64_t> ids = makeIntegers({4}, {0, 4, 4, 2});
    std::vector<NamedTensor> tensors = {{"ids", ids.getTensor()}};
    auto step = [&](int executable) {
      Batch batch(tensors);
      batch.executable = executable;
      picker.trainer.step(batch, std::nullopt, picker.outputs);
    };
    EXPECT_THAT([&] { step(rank == 2 ? 1 : 0); }, refuses("chose different executables"));
    EXPECT_THAT([&] { step(rank == 2 ? 5 : 0); }, refuses("rank 2: ", "no executable 5"));
    EXPECT_EQ(picker.step(), 37);
  });
}

TEST_P(Processes, AcceptOneBatchInAnyTypeAndStrides) {
  runProcesses([](int rank, const WorldOptions &own) {
    Picker picker(own);
    if (rank != 1) {
      EXPECT_EQ(picker.step(), 37);
      return;
    }
    std::vector<int32_t> spread = {0, 9, 4, 9, 4, 9, 2};
    int64_t size = 4, stride = 2;
    DLTensor ids = makeTensor(spread.data(), getHostType(proto::I32), {&size, 1});
    ids.strides = &stride;
    picker.trainer.step({{{"ids", ids}}}, 0.5, picker.outputs);
  });
}

TEST_P(Processes, AcceptShardsThatDiffer) {
  runProcesses([](int rank, const WorldOptions &own) {
    Picker picker(own);
    Array<int64_t> shard = makeIntegers({1}, {std::array{0, 4, 4, 2}[rank]});
    std::vector<NamedTensor> shards = {{"ids", shard.getTensor()}};
    picker.trainer.step(Batch::ofShards(shards), std::nullopt, picker.outputs);
    EXPECT_THAT(picker.getState(), ElementsAre(0.5, 2, 3.5, 8, 15));
  });
}

TEST_P(Processes, RefuseTogetherAnIndexThatOneFindsDuringTheStep) {
  // As in a pipeline, only one rank has the check, and it comes after the collectives.
  proto::Executable model = makePickModel(numRanks);
  proto::Program &last = *model.mutable_programs(3);
  proto::IndexCheck &check = *last.mutable_entries(1)->add_checks() = last.entries(0).checks(0);
  check.set_limit(3);
  runProcesses([&](int, const WorldOptions &own) {
    Picker picker(own, model);
    Array<int64_t> ids = makeIntegers({4}, {0, 1, 2, 3});
    EXPECT_THAT([&] { picker.trainer.evaluate({{{"ids", ids.getTensor()}}}, picker.outputs); },
                refuses("rank 3: model.py:3", "the index 3"));
    EXPECT_EQ(picker.step(), 37);
  });
}

TEST_P(Processes, RefuseWeightsThatDifferWhereTheyAreShared) {
  runProcesses([](int rank, const WorldOptions &own) {
    PickWeights weights;
    // Of these, only rank 0 holds the first column of the table.
    weights.table.values[0] = static_cast<float>(rank);
    weights.offset.values[0] = rank == 2 ? 1 : 0;
    auto model = std::make_shared<LoadedExecutable>(makePickModel(numRanks), "model");
    EXPECT_THAT([&] { Trainer(model, {own}, weights.list, UnknownWeights::Refuse); },
                refuses("ranks 0 and 2", "different values for the weight 'offset'"));
  });
}

TEST_P(Processes, RefuseAnotherExecutable) {
  runProcesses([](int rank, const WorldOptions &own) {
    proto::Executable model = makePickModel(numRanks);
    model.mutable_inputs(1)->set_default_value(rank == 2 ? 0.25 : 0.5);
    EXPECT_THAT([&] { Picker(own, model).step(); }, refuses("rank 2 holds another executable"));
  });
}

TEST_P(Processes, RefuseAMeshOfAnotherSize) {
  runProcesses([](int, const WorldOptions &own) {
    EXPECT_THAT([&] { createWorld(own, 3); }, refuses("the mesh has 3 ranks", "has 4"));
  });
}

TEST_P(Processes, NameACallThatDiffers) {
  runProcesses([&](int rank, const WorldOptions &own) {
    Picker picker(own);
    meet();
    EXPECT_THAT([&] { rank == 0 ? void(picker.getState()) : void(picker.step()); },
                refuses("copying the state", "checking the batch", "the same calls"));
  });
}

TEST_P(Processes, NameARankThatHasLeft) {
  runProcesses([](int rank, const WorldOptions &own) {
    Picker picker(own);
    if (rank != 1)
      EXPECT_THAT([&] { picker.step(); }, refuses("rank 1 has left the job", "checking the batch"));
  });
}

TEST_P(Processes, NameTheSourceLineOfATimeOut) {
  options.timeoutSeconds = 1;
  proto::Executable model = makePickModel(numRanks);
  for (proto::Program &program : *model.mutable_programs())
    program.mutable_entries(2)->mutable_instructions(3)->set_location("model.py:9");
  // Rank 3 stalls at a tap before its first instruction.
  auto &instructions = *model.mutable_programs(3)->mutable_entries(2)->mutable_instructions();
  for (proto::Instruction &instruction : instructions)
    if (instruction.has_wait())
      instruction.set_wait(instruction.wait() + 1);
  instructions.Add()->mutable_tap();
  std::rotate(instructions.pointer_begin(), instructions.pointer_end() - 1,
              instructions.pointer_end());
  runProcesses([&](int rank, const WorldOptions &own) {
    Picker picker(own, model);
    if (rank == 3) {
      picker.trainer.withRanks([](LocalRanks &ranks) {
        ranks.getExecutors().front()->setObserver(
            [](const proto::Tap &, const std::byte *) { std::this_thread::sleep_for(2s); });
      });
      EXPECT_THROW(picker.step(), Error);
      return;
    }
    EXPECT_THAT([&] { picker.step(); }, refuses("at model.py:9", "for rank 3 in all_reduce"));
    EXPECT_THAT([&] { picker.step(); }, refuses("unusable"));
  });
}

TEST_P(Processes, CommunicateWhileTheyCompute) {
  runProcesses([](int rank, const WorldOptions &own) {
    std::unique_ptr<World> world = createWorld(own, numRanks);
    Transport &transport = *world->getTransports().front();
    std::vector<int32_t> values(2000, 1);
    std::unique_ptr<Request> sum = transport.prepare(resolveCollective(
        makeCollective(proto::Collective::ALL_REDUCE, proto::I32, "[2000] partial(x)", "[2000]"),
        Mesh::parse("x=4"), rank));
    sum->start(getBytes(values), getBytes(values));
    auto begin = std::chrono::steady_clock::now();
    // Rank 0 needs the others' sums, although they do not call their transports.
    if (rank != 0)
      std::this_thread::sleep_for(2s);
    sum->wait();
    if (rank == 0)
      EXPECT_LT(std::chrono::steady_clock::now() - begin, 1900ms);
    EXPECT_THAT(values, testing::Each(4));
  });
}

TEST_P(Processes, ShareOnlyTheCoresThatTheirBindingsShare) {
  cpu_set_t all;
  ASSERT_EQ(sched_getaffinity(0, sizeof(all), &all), 0);
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core)
    if (CPU_ISSET(core, &all))
      cores.push_back(core);
  if (cores.size() < 2)
    GTEST_SKIP() << "this needs two cores";
  runProcesses([&](int rank, const WorldOptions &own) {
    cpu_set_t one = {};
    CPU_SET(cores[rank == 0 ? 0 : 1], &one);
    EXPECT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    std::unique_ptr<World> world = createWorld(own, numRanks);
    sched_setaffinity(0, sizeof(all), &all);
    EXPECT_EQ(std::ssize(world->getRanksOnCores()), rank == 0 ? 1 : 3);
    EXPECT_THAT(world->getRanksOnNode(), ElementsAre(0, 1, 2, 3));
  });
}

TEST_P(Processes, AllocateNothingInAStep) {
  runProcesses([](int rank, const WorldOptions &own) {
    std::unique_ptr<World> world = createWorld(own, numRanks);
    std::vector<int32_t> values(200);
    std::unique_ptr<Request> sum = world->getTransports().front()->prepare(resolveCollective(
        makeCollective(proto::Collective::ALL_REDUCE, proto::I32, "[200] partial(x)", "[200]"),
        Mesh::parse("x=4"), rank));
    int64_t before = 0;
    for (int step = 0; step < 10; ++step) {
      if (step == 1)
        before = allocationsInThread;
      world->together("checking the batch", [] {});
      sum->start(getBytes(values), getBytes(values));
      sum->wait();
    }
    EXPECT_EQ(allocationsInThread, before);
  });
}

INSTANTIATE_TEST_SUITE_P(Transports, Processes, testing::ValuesIn(Job::getWires()),
                         [](const auto &test) { return test.param; });

TEST(WorldOptions, RefusesBadValues) {
  EXPECT_THAT([] { createWorld({.timeoutSeconds = -1}, 1); }, refuses("positive number"));
  EXPECT_THAT([] { createWorld({.wire = createMemoryWires(1)[0], .pieceBytes = 12}, 1); },
              refuses("multiple of 8"));
  WorldOptions once = {.wire = createMemoryWires(1)[0]};
  createWorld(once, 1);
  EXPECT_THAT([&] { createWorld(once, 1); }, refuses("each needs its own"));
  Setting timeout("AUTOPAR_TIMEOUT", "5 min");
  EXPECT_THAT([] { createWorld({}, 1); }, refuses("AUTOPAR_TIMEOUT is '5 min'"));
}

TEST(WorldOptions, RefusesBadValuesInC) {
  AutoparOptions *options = nullptr;
  ASSERT_EQ(autoparOptionsCreate(&options), AUTOPAR_OK);
  EXPECT_EQ(autoparOptionsSetTimeout(options, 0), AUTOPAR_ERROR);
  AutoparWire empty = {};
  EXPECT_EQ(autoparOptionsSetWire(options, &empty), AUTOPAR_ERROR);
  EXPECT_STREQ(autoparLastError(), "the wire's send is NULL");
  autoparOptionsDestroy(options);
}

} // namespace
} // namespace autopar::test
