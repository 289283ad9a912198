#include "TransportSupport.h"
#include "autopar/Support/Half.h"

#include <cmath>
#include <future>
#include <random>

namespace autopar {
namespace {

using proto::Collective;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

/// Reduces one vector per rank in place, and returns them all.
template <typename T>
std::vector<std::vector<T>> allReduce(std::vector<std::vector<T>> values, proto::DType dtype,
                                      const std::string &partial = "partial") {
  std::string replicated = "[" + std::to_string(values.front().size()) + "]";
  Collective collective =
      makeCollective(Collective::ALL_REDUCE, dtype, replicated + partial + "(x)", replicated);
  collective.mutable_target()->set_offset(0);
  ThreadRanks ranks(Mesh::parse("x=" + std::to_string(values.size())));
  auto errors = ranks.run([&](int rank) {
    Request &request = ranks.prepare(rank, collective);
    request.start(getBytes(values[rank]), getBytes(values[rank]));
    request.wait();
  });
  EXPECT_THAT(errors, Each(""));
  return values;
}

Collective sumOver(const std::string &axis) {
  return makeCollective(Collective::ALL_REDUCE, proto::I32, "[] partial(" + axis + ")", "[]");
}

TEST(TransportThreads, SumsInTheGroupsOrderOnEveryRank) {
  std::vector<std::vector<float>> values(5, std::vector<float>(300'001));
  std::vector<float> expected(values.front().size());
  for (size_t rank = 0; rank < values.size(); ++rank)
    for (size_t i = 0; i < expected.size(); ++i)
      expected[i] += values[rank][i] = std::tan(static_cast<float>(i * 5 + rank));
  for (const std::vector<float> &result : allReduce(values, proto::F32))
    EXPECT_TRUE(result == expected);
}

TEST(TransportThreads, AccumulatesLowPrecisionInF32) {
  std::vector<std::vector<BFloat16>> brains(5, {BFloat16(1)});
  brains[0][0] = BFloat16(256);
  EXPECT_EQ(static_cast<float>(allReduce(brains, proto::BF16)[4][0]), 260);
  std::vector<std::vector<Float16>> halves = {{Float16(6e4)}, {Float16(6e4)}, {Float16(-6e4)}};
  EXPECT_EQ(static_cast<float>(allReduce(halves, proto::F16)[1][0]), 6e4);
}

TEST(TransportThreads, MaxAndMinPropagateNan) {
  std::vector<std::vector<double>> values = {{NAN, 1, -1}, {2, NAN, -3}, {3, 0, -2}};
  EXPECT_THAT(allReduce(values, proto::F64, "partial_max"),
              Each(ElementsAre(testing::IsNan(), testing::IsNan(), -1)));
  EXPECT_THAT(allReduce(values, proto::F64, "partial_min"),
              Each(ElementsAre(testing::IsNan(), testing::IsNan(), -3)));
}

TEST(TransportThreads, ReducesIntegersAndBooleans) {
  EXPECT_THAT(allReduce<int8_t>({{127, -3}, {1, 1}}, proto::I8), Each(ElementsAre(-128, -2)));
  EXPECT_THAT(allReduce<int16_t>({{-300}, {2}}, proto::I16, "partial_max"), Each(ElementsAre(2)));
  EXPECT_THAT(allReduce<int64_t>({{1LL << 60}, {1}}, proto::I64),
              Each(ElementsAre((1LL << 60) + 1)));
  EXPECT_THAT(allReduce<uint8_t>({{200}, {2}}, proto::U8, "partial_min"), Each(ElementsAre(2)));
  EXPECT_THAT(allReduce<uint8_t>({{0, 0}, {1, 0}}, proto::BOOL, "partial_max"),
              Each(ElementsAre(1, 0)));
}

TEST(TransportThreads, ManyRanksReuseOverlappingRequestsAndWaitInAnyOrder) {
  ThreadRanks ranks(Mesh::parse("x=4,y=8"));
  auto errors = ranks.run([&](int rank) {
    Request &overX = ranks.prepare(rank, sumOver("x"));
    Request &overY = ranks.prepare(rank, sumOver("y"));
    for (int step = 0; step < 100; ++step) {
      std::vector<int32_t> a = {rank + step}, b = a;
      overX.start(getBytes(a), getBytes(a));
      overY.start(getBytes(b), getBytes(b));
      bool isReversed = (rank + step) % 3 == 0;
      (isReversed ? overY : overX).wait();
      (isReversed ? overX : overY).wait();
      EXPECT_EQ(a[0], 4 * (rank % 8 + step) + 48);
      EXPECT_EQ(b[0], 8 * (rank / 8 * 8 + step) + 28);
    }
  });
  EXPECT_THAT(errors, Each(""));
}

TEST(TransportThreads, RanksWaitAtDifferentPlacesWithManyCollectivesInFlight) {
  Mesh mesh = Mesh::parse("x=2,y=3");
  struct Case {
    Collective::Kind kind;
    const char *source, *target;
    int32_t numPartials;
  };
  const std::vector<Case> cases = {{Collective::ALL_REDUCE, "[2:y] partial(x)", "[2:y]", 2},
                                   {Collective::ALL_GATHER, "[2:y]", "[2]", 1},
                                   {Collective::REDUCE_SCATTER, "[5] partial(x, y)", "[5:x+y]", 6},
                                   {Collective::ALL_REDUCE, "[7] partial(y)", "[7]", 3},
                                   {Collective::ALL_TO_ALL, "[2:y, 4]", "[2, 4:y]", 1}};
  constexpr int count = 40;
  ThreadRanks ranks(mesh);
  auto errors = ranks.run([&](int rank) {
    std::vector<Request *> requests, running;
    std::vector<std::vector<int32_t>> sources(count), targets(count);
    for (int i = 0; i < count; ++i) {
      const Case &test = cases[i % cases.size()];
      Collective collective = makeCollective(test.kind, proto::I32, test.source, test.target);
      collective.set_communicator(i % 3);
      requests.push_back(&ranks.prepare(rank, collective));
      targets[i].resize(resolveCollective(collective, mesh, rank).target.getNumElements());
    }
    std::mt19937 random(rank);
    for (int step = 1; step <= 30; ++step) {
      for (int i = 0; i < count; ++i) {
        sources[i].assign(8, step * count + i);
        requests[i]->start(getBytes(sources[i]), getBytes(targets[i]));
        running.push_back(requests[i]);
        // Rank 0 waits at once, and the others ever more rarely.
        while (!running.empty() && (i + 1 == count || random() % (1 + rank * rank) == 0)) {
          std::swap(running[random() % running.size()], running.back());
          running.back()->wait();
          running.pop_back();
        }
      }
      for (int i = 0; i < count; ++i)
        EXPECT_THAT(targets[i], Each(cases[i % cases.size()].numPartials * (step * count + i)));
    }
  });
  EXPECT_THAT(errors, Each(""));
}

TEST(TransportThreads, OnlyTheGroupSynchronises) {
  ThreadRanks ranks(Mesh::parse("x=2,y=2"));
  std::vector<std::vector<int32_t>> values = {{1}, {2}};
  auto errors = ranks.run([&](int rank) {
    if (rank >= 2)
      return;
    Request &request = ranks.prepare(rank, sumOver("y"));
    request.start(getBytes(values[rank]), getBytes(values[rank]));
    request.wait();
  });
  EXPECT_THAT(errors, Each(""));
  EXPECT_THAT(values, Each(ElementsAre(3)));
}

TEST(TransportThreads, AReceiveNeedsOnlyTheSendersStart) {
  ThreadRanks ranks(Mesh::parse("pp=2"));
  Collective send =
      makeCollective(Collective::EXCHANGE, proto::I32, "[] stages(0)", "[] stages(1)");
  std::vector<int32_t> sent = {7}, received = {0};
  Request &sender = ranks.prepare(0, send);
  Request &receiver = ranks.prepare(1, send);
  sender.start(getBytes(sent), nullptr);
  receiver.start(nullptr, getBytes(received));
  receiver.wait();
  EXPECT_THAT(received, ElementsAre(7));
  sender.wait();
}

TEST(TransportThreads, AWaitDoesNotNeedOlderSendsToBeReceived) {
  ThreadRanks ranks(Mesh::parse("pp=3"));
  Collective out = makeCollective(Collective::EXCHANGE, proto::I32, "[] stages(1)", "[] stages(2)");
  Collective in = makeCollective(Collective::EXCHANGE, proto::I32, "[] stages(0)", "[] stages(1)");
  std::vector<std::vector<int32_t>> sent = {{5}, {7}}, received = {{0}, {0}};
  std::promise<void> middleHasInput;
  auto errors = ranks.run([&](int rank) {
    if (rank == 1) {
      Request &send = ranks.prepare(rank, out), &receive = ranks.prepare(rank, in);
      send.start(getBytes(sent[1]), nullptr);
      receive.start(nullptr, getBytes(received[0]));
      receive.wait();
      middleHasInput.set_value();
      send.wait();
      sent[1][0] = -1;
      return;
    }
    if (rank == 2 &&
        middleHasInput.get_future().wait_for(std::chrono::minutes(1)) != std::future_status::ready)
      throw Error("rank 1 is stalled behind its send");
    Request &request = ranks.prepare(rank, rank == 0 ? in : out);
    request.start(getBytes(sent[0]), getBytes(received[1]));
    request.wait();
  });
  EXPECT_THAT(errors, Each(""));
  EXPECT_THAT(received, ElementsAre(ElementsAre(5), ElementsAre(7)));
}

TEST(TransportThreads, AServedAllReduceKeepsItsBuffersUntilItsOwnWait) {
  ThreadRanks ranks(Mesh::parse("x=3,y=2"));
  constexpr int size = 400'000;
  std::string replicated = "[" + std::to_string(size) + "]";
  Collective large =
      makeCollective(Collective::ALL_REDUCE, proto::I32, replicated + " partial(x)", replicated);
  auto errors = ranks.run([&](int rank) {
    Request &older = ranks.prepare(rank, large), &newer = ranks.prepare(rank, sumOver("y"));
    std::vector<int32_t> values, one;
    for (int step = 1; step <= 20; ++step) {
      values.assign(size, step);
      one = {1};
      older.start(getBytes(values), getBytes(values));
      newer.start(getBytes(one), getBytes(one));
      newer.wait();
      older.wait();
      EXPECT_EQ(std::ranges::count(values, 3 * step), size);
    }
  });
  EXPECT_THAT(errors, Each(""));
}

TEST(TransportThreads, AWaitThatFindsItsPeerReadyIsNotBlocked) {
  Mesh mesh = Mesh::parse("pp=2");
  Collective send =
      makeCollective(Collective::EXCHANGE, proto::I32, "[9] stages(0)", "[9] stages(1)");
  auto transports = createThreadTransports(2);
  std::vector<int32_t> sent(9), received(9);
  auto sender = transports[0]->prepare(resolveCollective(send, mesh, 0));
  auto receiver = transports[1]->prepare(resolveCollective(send, mesh, 1));
  sender->start(getBytes(sent), nullptr);
  receiver->start(nullptr, getBytes(received));
  receiver->wait();
  sender->wait();
  for (const auto &transport : transports)
    EXPECT_EQ(transport->getBlockedTime().count(), 0);
}

TEST(TransportThreads, AFailingRankWakesTheOthers) {
  ThreadRanks ranks(Mesh::parse("x=4"));
  std::vector<std::vector<int32_t>> values(4, {1});
  auto errors = ranks.run([&](int rank) {
    if (rank == 2) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      throw Error("rank 2 gave up");
    }
    Request &request = ranks.prepare(rank, sumOver("x"));
    request.start(getBytes(values[rank]), getBytes(values[rank]));
    request.wait();
  });
  EXPECT_THAT(errors, Each("rank 2 gave up"));
  EXPECT_THAT([&] { ranks.prepare(0, sumOver("x")).start(nullptr, nullptr); }, refuses("gave up"));
}

TEST(TransportThreads, RanksThatDisagreeAreNamed) {
  ThreadRanks ranks(Mesh::parse("x=2"));
  std::vector<std::vector<int32_t>> values(2, {1, 1});
  auto errors = ranks.run([&](int rank) {
    Collective pair = makeCollective(Collective::ALL_REDUCE, proto::I32, "[2] partial(x)", "[2]");
    Request &request = ranks.prepare(rank, rank == 0 ? sumOver("x") : pair);
    request.start(getBytes(values[rank]), getBytes(values[rank]));
    request.wait();
  });
  EXPECT_THAT(errors, Each(HasSubstr("rank 1 runs all_reduce of i32 from [2] partial(x)")));
}

TEST(TransportThreads, RefusesMisuse) {
  ThreadRanks ranks(Mesh::parse("x=2"));
  std::vector<int32_t> value = {1};
  Request &request = ranks.prepare(0, sumOver("x"));
  EXPECT_THAT([&] { request.wait(); }, refuses("without a start"));
  request.start(getBytes(value), getBytes(value));
  EXPECT_THAT([&] { request.start(getBytes(value), getBytes(value)); }, refuses("started again"));
  ResolvedCollective wider = resolveCollective(sumOver("x"), Mesh::parse("x=3"), 0);
  EXPECT_THAT([&] { createThreadTransports(2)[0]->prepare(wider); }, refuses("rank 0 of 2"));
  EXPECT_THAT([] { createThreadTransports(0); }, refuses("at least one rank"));
}

} // namespace
} // namespace autopar
