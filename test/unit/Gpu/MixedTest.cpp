#include "../Runtime/TransportSupport.h"
#include "Support.h"

#include <algorithm>
#include <cstring>

namespace autopar::test {
namespace {

using proto::Collective;
using testing::AllOf;
using testing::Each;
using testing::HasSubstr;

const std::vector<int> gpuRanks = {0, 2, 4};
constexpr int numRanks = 5;

bool isGpu(int rank) { return std::ranges::binary_search(gpuRanks, rank); }

/// Counts the bytes that a rank sends to each peer.
class CountingWire final : public Wire {
public:
  explicit CountingWire(std::shared_ptr<Wire> wire) : wire(std::move(wire)) {}

  int getRank() const override { return wire->getRank(); }
  int getNumRanks() const override { return wire->getNumRanks(); }
  Ticket send(int peer, int lane, std::span<const std::byte> bytes) override {
    sent[peer] += std::ssize(bytes);
    return wire->send(peer, lane, bytes);
  }
  Ticket receive(int peer, int lane, std::span<std::byte> bytes) override {
    return wire->receive(peer, lane, bytes);
  }
  bool test(Ticket ticket) override { return wire->test(ticket); }
  void abort() noexcept override { wire->abort(); }
  bool close() noexcept override { return wire->close(); }

  std::array<std::atomic<int64_t>, numRanks> sent{};

private:
  std::shared_ptr<Wire> wire;
};

/// One rank of the job, with one collective of floats.
class Rank {
public:
  Rank(int rank, WorldOptions options, const Collective &message)
      : wire(std::make_shared<CountingWire>(options.wire)),
        collective(resolveCollective(message, Mesh::parse("dp=5"), rank)) {
    options.wire = wire;
    world = createMixedWorld(options, numRanks, gpuRanks);
    device = isGpu(rank) ? createGpuDevice({.ordinal = world->getGpu(), .usesGraphs = false})
                         : std::move(createCpuDevices(1, numRanks).front());
    memory = device->allocate(3 * room, "a test");
    request = getTransport().prepare(collective);
    device->connect(getTransport(), {memory.get() + 2 * room, room});
    runner = device->prepareEntry("test", {});
  }

  Transport &getTransport() { return *world->getTransports().front(); }

  /// Runs the collective on a source that is `value` everywhere, and returns the target.
  std::vector<float> run(float value) {
    std::vector<float> source(collective.source.getNumElements(), value),
        target(collective.target.getNumElements());
    device->upload({memory.get(), source.size() * 4},
                   [&](std::byte *host) { std::memcpy(host, source.data(), source.size() * 4); });
    getTransport().abortOnError([&] {
      runner->run([&] {
        request->start(memory.get(), memory.get() + room);
        request->wait();
        getTransport().rejoin();
      });
    });
    std::memcpy(target.data(), device->download({memory.get() + room, target.size() * 4}),
                target.size() * 4);
    return target;
  }

  std::shared_ptr<CountingWire> wire;

private:
  static constexpr size_t room = 1 << 20;

  ResolvedCollective collective;
  std::unique_ptr<Device> device;
  Memory memory;
  std::unique_ptr<World> world;
  std::unique_ptr<Request> request;
  std::unique_ptr<EntryRunner> runner;
};

const Collective allReduce =
    makeCollective(Collective::ALL_REDUCE, proto::F32, "[100000] partial(dp)", "[100000]");
const Collective reduceScatter =
    makeCollective(Collective::REDUCE_SCATTER, proto::F32, "[100000] partial(dp)", "[100000:dp]");
const Collective allGather =
    makeCollective(Collective::ALL_GATHER, proto::F32, "[100000:dp]", "[100000]");

TEST(MixedTransport, SumsWithinEachKindFirst) {
  REQUIRE_GPUS(3);
  // The CPUs' terms survive only if the GPUs' have cancelled before they meet.
  constexpr std::array<float, numRanks> terms = {0x1p40F, 1, 0x1p40F, 2, -0x1p41F};
  for (const Collective &message : {allReduce, reduceScatter}) {
    auto body = [&](int rank, const WorldOptions &options) {
      EXPECT_THAT(Rank(rank, options, message).run(terms[rank]), Each(3));
    };
    EXPECT_THAT(runJob(numRanks, body), Each(""));
  }
}

TEST(MixedTransport, AnElementCrossesOnceInEachDirectionThatNeedsIt) {
  REQUIRE_GPUS(3);
  constexpr int64_t bytes = 400000;
  for (auto [message, expected] :
       {std::pair{allReduce, 2 * bytes}, {reduceScatter, bytes}, {allGather, bytes}}) {
    std::atomic<int64_t> across = 0, amongGpus = 0;
    auto body = [&](int rank, const WorldOptions &options) {
      Rank own(rank, options, message);
      std::ranges::fill(own.wire->sent, 0);
      own.run(1);
      for (int peer = 0; peer < numRanks; ++peer)
        if (isGpu(rank) || isGpu(peer))
          (isGpu(rank) == isGpu(peer) ? amongGpus : across) += own.wire->sent[peer];
    };
    EXPECT_THAT(runJob(numRanks, body), Each(""));
    // Each flow begins with a header.
    EXPECT_THAT(across.load(), AllOf(testing::Ge(expected), testing::Le(expected + 2000)));
    EXPECT_EQ(amongGpus.load(), 0);
  }
}

TEST(MixedTransport, AFailureOfEitherKindStopsAllWithItsReason) {
  REQUIRE_GPUS(3);
  for (int culprit : {1, 2}) {
    auto body = [&](int rank, const WorldOptions &options) {
      Rank own(rank, options, allReduce);
      if (rank == culprit)
        own.getTransport().abort("the disk is full");
      own.run(1);
    };
    EXPECT_THAT(runJob(numRanks, body), Each(HasSubstr("the disk is full")));
  }
}

TEST(MixedTransport, ACpuThatLeavesIsNamed) {
  REQUIRE_GPUS(3);
  auto body = [&](int rank, const WorldOptions &options) {
    Rank own(rank, options, allReduce);
    if (rank != 3)
      own.run(1);
  };
  std::vector<std::string> errors = runJob(numRanks, body);
  errors.erase(errors.begin() + 3);
  EXPECT_THAT(errors, Each(HasSubstr("rank 3 has left the job")));
}

} // namespace
} // namespace autopar::test
