#include "../Runtime/TransportSupport.h"
#include "Runtime/Collectives/Nccl/Groups.h"
#include "Runtime/Collectives/Nccl/Nccl.h"
#include "Support.h"
#include "autopar/Core/Executable.h"
#include "autopar/Executable/Staging.h"
#include "autopar/Support/Half.h"

#include <latch>

namespace autopar::test {
namespace {

using namespace std::chrono_literals;
using proto::Collective;
using testing::AllOf;
using testing::Each;
using testing::HasSubstr;
using Bytes = std::vector<std::byte>;

struct Case {
  Collective::Kind kind;
  const char *mesh, *source, *target;
};

const auto cases = std::to_array<Case>({
    {Collective::ALL_REDUCE, "x=2", "[1001] partial(x)", "[1001]"},
    {Collective::REDUCE_SCATTER, "x=2", "[8, 4] partial(x)", "[8:x, 4]"},
    {Collective::REDUCE_SCATTER, "x=2", "[4, 3 x 5 x 7] partial(x)", "[4, 3 x 5:x x 7]"},
    {Collective::ALL_GATHER, "x=2", "[6:x, 4]", "[6, 4]"},
    {Collective::ALL_GATHER, "x=2", "[5, 9:x, 11]", "[5, 9, 11]"},
    {Collective::ALL_TO_ALL, "x=2", "[13:x, 3, 19]", "[13, 3:x, 19]"},
    {Collective::EXCHANGE, "pp=2", "[90] stages(1)", "[90] stages(0)"},
    {Collective::ALL_REDUCE, "x=2,y=2", "[] partial(x, y)", "[]"},
    {Collective::ALL_REDUCE, "x=2,y=2", "[1:y, 99] partial_max(x)", "[1:y, 99]"},
    {Collective::REDUCE_SCATTER, "x=2,y=2", "[3, 50] partial(x, y)", "[3:y+x, 50]"},
    {Collective::ALL_GATHER, "x=2,y=2", "[2:x+y, 70]", "[2, 70]"},
    {Collective::ALL_GATHER, "x=2,y=2", "[3 x 5:x x 2, 3 x 3:y]", "[30, 3 x 3:y]"},
    {Collective::ALL_TO_ALL, "x=2,y=2", "[13:x+y, 3, 19]", "[13, 3:x+y, 19]"},
    {Collective::PERMUTE, "x=2,y=2", "[12:x, 12:y]", "[12:y, 12:x]"},
    {Collective::EXCHANGE, "pp=2,y=2", "[15:y, 9] stages(0)", "[15, 9:y] stages(1)"},
    {Collective::EXCHANGE, "pp=4", "[90] stages(3)", "[90] stages(1)"},
    {Collective::ALL_REDUCE, "dp=5", "[1001] partial(dp)", "[1001]"},
    {Collective::ALL_REDUCE, "dp=5", "[] partial_min(dp)", "[]"},
    {Collective::REDUCE_SCATTER, "dp=5", "[23, 4] partial(dp)", "[23:dp, 4]"},
    {Collective::REDUCE_SCATTER, "dp=5", "[4, 3 x 3 x 7] partial(dp)", "[4, 3 x 3:dp x 7]"},
    {Collective::ALL_GATHER, "dp=5", "[23:dp, 4]", "[23, 4]"},
    {Collective::ALL_GATHER, "dp=5", "[5, 10:dp, 11]", "[5, 10, 11]"},
    {Collective::ALL_GATHER, "dp=5", "[1:dp]", "[1]"},
    {Collective::ALL_TO_ALL, "dp=5", "[13:dp, 7, 19]", "[13, 7:dp, 19]"},
    {Collective::ALL_REDUCE, "dp=3,y=2", "[99] partial(y)", "[99]"},
    {Collective::ALL_REDUCE, "dp=3,y=2", "[1:y, 99] partial_max(dp)", "[1:y, 99]"},
    {Collective::REDUCE_SCATTER, "dp=3,y=2", "[7, 50] partial(dp, y)", "[7:y+dp, 50]"},
    {Collective::ALL_GATHER, "dp=3,y=2", "[3 x 5:dp x 2, 3 x 3:y]", "[30, 3 x 3:y]"},
    {Collective::ALL_GATHER, "dp=3,y=2", "[2, 70:y+dp]", "[2, 70]"},
    {Collective::PERMUTE, "dp=3,y=2", "[12:dp+y, 5]", "[12:y+dp, 5]"},
    {Collective::EXCHANGE, "dp=3,y=2", "[7:dp, 9:y]", "[7:y, 9:dp]"},
});

/// Small whole numbers, whose sums are exact in any order.
Bytes makeSource(const ResolvedCollective &collective, int round) {
  auto make = [&]<typename T>(T) {
    std::vector<T> values(collective.source.getNumElements());
    for (int number = collective.rank + round; T &value : values)
      value = T(static_cast<float>((number += 7) % 41 - 20));
    return Bytes(getBytes(values), getBytes(values) + values.size() * sizeof(T));
  };
  if (collective.dtype == proto::F32)
    return make(float());
  return collective.dtype == proto::I16 ? make(int16_t()) : make(BFloat16());
}

/// A collective with its buffers on a GPU, and the same on threads.
struct Call {
  ResolvedCollective collective;
  std::unique_ptr<Request> onThreads;
  Memory source, target;
  Bytes given, expected;
};

/// Starts all collectives before it waits for any, over two communicators, with and without a
/// graph. With `gpuRanks`, the other ranks are CPUs.
void compareWithThreads(int numRanks, const std::vector<int> &gpuRanks = {}) {
  bool isMixed = !gpuRanks.empty();
  std::vector<std::unique_ptr<Transport>> threads = createThreadTransports(numRanks, 60);
  std::vector<std::vector<Call>> allCalls(numRanks);
  auto body = [&](int rank, const WorldOptions &options) {
    std::unique_ptr<Device> device;
    Memory staging;
    std::unique_ptr<World> world = isMixed ? createMixedWorld(options, numRanks, gpuRanks)
                                           : createWorld(options, numRanks, /*isForGpu=*/true);
    Transport &transport = *world->getTransports().front();
    bool isOnGpu = world->getGpu().has_value();
    device = isOnGpu ? createGpuDevice({.ordinal = world->getGpu(), .usesGraphs = !isMixed})
                     : std::move(createCpuDevices(1, numRanks).front());
    std::vector<Call> &calls = allCalls[rank];
    std::vector<std::unique_ptr<Request>> requests;
    int64_t stagingBytes = 0;
    for (proto::DType dtype : {proto::F32, proto::BF16, proto::I16}) {
      for (const Case &test : cases) {
        Mesh mesh = Mesh::parse(test.mesh);
        if (mesh.getNumRanks() != numRanks)
          continue;
        Collective message = makeCollective(test.kind, dtype, test.source, test.target);
        message.set_communicator(static_cast<int>(calls.size() % 2));
        Call &call = calls.emplace_back(resolveCollective(message, mesh, rank));
        stagingBytes = std::max(stagingBytes, getStagingBytes(message, mesh));
        int64_t width = getByteWidth(dtype);
        message.mutable_source()->set_bytes(call.collective.source.getNumElements() * width);
        message.mutable_target()->set_bytes(call.collective.target.getNumElements() * width);
        if (isMixed)
          stagingBytes = std::max(stagingBytes, getMixedStagingBytes(message, mesh, isOnGpu, 2));
        requests.push_back(transport.prepare(call.collective));
        call.onThreads = threads[rank]->prepare(call.collective);
        call.expected.resize(call.collective.target.getNumElements() * getByteWidth(dtype));
        call.source = device->allocate(std::ssize(makeSource(call.collective, 0)), "a source");
        call.target = device->allocate(std::ssize(call.expected), "a target");
      }
    }
    staging = device->allocate(stagingBytes, "staging");
    device->connect(transport, {staging.get(), static_cast<size_t>(stagingBytes)});
    std::unique_ptr<EntryRunner> runner = device->prepareEntry("all", {});
    for (int round = 0; round < 3; ++round) {
      for (Call &call : calls) {
        call.given = makeSource(call.collective, round);
        call.onThreads->start(call.given.data(), call.expected.data());
        call.onThreads->wait();
        device->upload({call.source.get(), call.given.size()},
                       [&](std::byte *host) { std::ranges::copy(call.given, host); });
      }
      runner->run([&] {
        for (size_t i = 0; i < calls.size(); ++i)
          requests[i]->start(calls[i].source.get(), calls[i].target.get());
        for (const std::unique_ptr<Request> &request : requests)
          request->wait();
        transport.rejoin();
      });
      for (const Call &call : calls) {
        const std::byte *actual = device->download({call.target.get(), call.expected.size()});
        EXPECT_EQ(Bytes(actual, actual + call.expected.size()), call.expected)
            << call.collective.description;
      }
    }
  };
  EXPECT_THAT(runJob(numRanks, body), Each(""));
}

TEST(NcclTransport, TwoRanksGetWhatThreadsGet) {
  REQUIRE_GPUS(2);
  compareWithThreads(2);
}

TEST(NcclTransport, FourRanksGetWhatThreadsGet) {
  REQUIRE_GPUS(4);
  compareWithThreads(4);
}

TEST(MixedTransport, OneGpuAndCpusGetWhatThreadsGet) {
  compareWithThreads(2, {1});
  compareWithThreads(5, {2});
}

TEST(MixedTransport, SeveralGpusAndCpusGetWhatThreadsGet) {
  REQUIRE_GPUS(4);
  compareWithThreads(5, {0, 2, 3});
  compareWithThreads(5, {1, 2, 3, 4});
  compareWithThreads(6, {0, 1, 4, 5});
  compareWithThreads(6, {2, 3});
}

TEST(NcclTransport, GathersStringsLongerThanItsBuffers) {
  REQUIRE_GPUS(2);
  std::vector<std::string> parts = {"short", std::string(9'000'000, 'x') + "end"};
  auto body = [&](int rank, const WorldOptions &options) {
    EXPECT_TRUE(createWorld(options, 2, true)->gather(parts[rank], "a test") == parts);
  };
  EXPECT_THAT(runJob(2, body), Each(""));
}

TEST(NcclTransport, SplitsAnEmbeddersCommunicatorAndLeavesIt) {
  int numRanks = std::min(countGpus(), 2);
  ncclUniqueId id;
  nccl::getNccl().ncclGetUniqueId(&id);
  auto body = [&](int rank, const WorldOptions &) {
    cuda::Context gpu(numRanks - 1 - rank);
    cuda::Context::Scope scope(gpu);
    ncclComm_t own = nullptr;
    nccl::getNccl().ncclCommInitRankConfig(&own, numRanks, id, rank, nullptr);
    EXPECT_THAT([&] { MatmulTrainer(3, {{.ncclCommunicator = own}}); },
                refuses("the mesh has 3 ranks, but the NCCL communicator has"));
    for (int number : {1, 2}) {
      MatmulTrainer trainer(numRanks, {{.ncclCommunicator = own}});
      EXPECT_EQ(trainer.evaluate(number), trainer.predict(number));
    }
    nccl::getNccl().ncclCommDestroy(own);
  };
  EXPECT_THAT(runJob(numRanks, body), Each(""));
}

TEST(NcclTransport, RefusesMoreRanksThanGpus) {
  int numRanks = countGpus() + 1;
  auto body = [&](int, const WorldOptions &options) { MatmulTrainer(numRanks, {options}); };
  EXPECT_THAT(runJob(numRanks, body), Each(HasSubstr("too few GPUs")));
  auto onOne = [&](int, WorldOptions options) {
    options.gpu = 0;
    MatmulTrainer(2, {options});
  };
  EXPECT_THAT(runJob(2, onOne), Each(HasSubstr("too few GPUs")));
}

/// Two ranks sum three times, and then rank 0 does so alone while rank 1 runs `instead`. Returns
/// rank 0's error.
std::string sumAlone(const std::function<void(Transport &)> &instead) {
  std::latch hasFailed(1);
  auto body = [&](int rank, WorldOptions options) {
    // Starting NCCL takes seconds on real GPUs.
    options.timeoutSeconds = std::getenv("AUTOPAR_TIMEOUT") != nullptr ? 0 : 2;
    std::unique_ptr<Device> device;
    std::unique_ptr<World> world = createWorld(options, 2, /*isForGpu=*/true);
    Transport &transport = *world->getTransports().front();
    device = createGpuDevice({world->getGpu()});
    Memory memory = device->allocate(4, "a test");
    ResolvedCollective sum =
        resolveCollective(makeCollective(Collective::ALL_REDUCE, proto::F32, "[] partial(x)", "[]"),
                          Mesh::parse("x=2"), rank);
    sum.location = "model.py:7";
    std::unique_ptr<Request> request = transport.prepare(sum);
    device->connect(transport, {});
    std::unique_ptr<EntryRunner> runner = device->prepareEntry("sum", {});
    std::shared_ptr<void> atEnd(nullptr, [&](void *) { hasFailed.count_down(rank == 0 ? 1 : 0); });
    for (int round = 0; round < 4 - rank; ++round)
      runner->run([&] {
        request->start(memory.get(), memory.get());
        request->wait();
        transport.rejoin();
      });
    if (rank == 1) {
      instead(transport);
      hasFailed.wait();
    }
  };
  return runJob(2, body).front();
}

TEST(NcclTransport, ATimeOutInsideAGraphNamesTheOpAndWhoIsMissing) {
  REQUIRE_GPUS(2);
  EXPECT_THAT(sumAlone([](Transport &) {}),
              AllOf(HasSubstr("time-out: rank 0 waited"),
                    HasSubstr("s for rank 1 in all_reduce of f32"), HasSubstr("at model.py:7")));
}

TEST(NcclTransport, AFailingRankStopsTheOthersWithItsReason) {
  REQUIRE_GPUS(2);
  EXPECT_THAT(sumAlone([](Transport &transport) { transport.abort("the disk is full"); }),
              HasSubstr("the disk is full"));
}

TEST(NcclTransport, ARankThatLeavesIsNamedAndNotHeldUp) {
  REQUIRE_GPUS(2);
  auto body = [](int rank, const WorldOptions &options) {
    MatmulTrainer trainer(2, {options});
    for (int number = rank; number < 2; ++number)
      trainer.evaluate(1);
  };
  EXPECT_THAT(runJob(2, body), testing::ElementsAre(HasSubstr("rank 1 has left the job"), ""));
}

TEST(NcclGroups, DisjointGroupsShareASplit) {
  std::vector<std::string> lists(4);
  for (int rank = 0; rank < 4; ++rank) {
    nccl::append(lists[rank], {0, {rank & 2, rank | 1}});
    nccl::append(lists[rank], {0, {rank & 1, rank | 2}});
  }
  using Round = std::vector<nccl::Group>;
  EXPECT_THAT(nccl::planSplits(lists), testing::ElementsAre(Round{{0, {0, 1}}, {0, {2, 3}}},
                                                            Round{{0, {0, 2}}, {0, {1, 3}}}));
}

} // namespace
} // namespace autopar::test
