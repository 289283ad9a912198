// What Transport.h promises, on every transport.

#include "../Runtime/TransportSupport.h"
#include "Job.h"
#include "autopar/Support/Half.h"

#include <cmath>
#include <random>

namespace autopar::test {
namespace {

using namespace std::chrono_literals;
using proto::Collective;

struct Case {
  Collective::Kind kind;
  const char *source, *target;
  const char *mesh = "x=2,y=2";

  ResolvedCollective resolve(int rank, proto::DType dtype = proto::F32) const {
    return resolveCollective(makeCollective(kind, dtype, source, target), Mesh::parse(mesh), rank);
  }
};

const auto cases = std::to_array<Case>({
    {Collective::ALL_REDUCE, "[1001] partial(x, y)", "[1001]"},
    {Collective::ALL_REDUCE, "[] partial(x, y)", "[]"},
    {Collective::ALL_REDUCE, "[1:y, 99] partial_max(x)", "[1:y, 99]"},
    {Collective::REDUCE_SCATTER, "[37, 7] partial(x, y)", "[37, 7:x+y]"},
    {Collective::REDUCE_SCATTER, "[3, 50] partial(x, y)", "[3:x+y, 50]"},
    {Collective::REDUCE_SCATTER, "[4, 3 x 5 x 7] partial(y)", "[4, 3 x 5:y x 7]"},
    {Collective::ALL_GATHER, "[5, 9:x+y, 11]", "[5, 9, 11]"},
    {Collective::ALL_GATHER, "[2:x+y, 70]", "[2, 70]"},
    {Collective::ALL_GATHER, "[3 x 5:x x 2, 3 x 3:y]", "[30, 3 x 3:y]"},
    {Collective::ALL_TO_ALL, "[13:x+y, 3, 19]", "[13, 3:x+y, 19]"},
    {Collective::PERMUTE, "[12:x, 12:y]", "[12:y, 12:x]"},
    {Collective::EXCHANGE, "[15:y, 9] stages(0)", "[15, 9:y] stages(1)", "pp=2,y=2"},
    {Collective::EXCHANGE, "[90] stages(3)", "[90] stages(1)", "pp=4"},
});
const Case sumOfAll = {Collective::ALL_REDUCE, "[9] partial(x, y)", "[9]"};

/// Magnitudes differ widely, so that a sum depends on the order of its addends.
template <typename T>
std::vector<T> makeSource(const Case &test, int rank) {
  std::vector<T> values(test.resolve(rank).source.getNumElements());
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = static_cast<T>(std::tan(static_cast<float>(i * 5 + rank)));
  return values;
}

template <typename T>
std::vector<float> widen(const std::vector<T> &values) {
  std::vector<float> wide(values.size());
  std::ranges::transform(values, wide.begin(), [](T value) { return static_cast<float>(value); });
  return wide;
}

/// The rank's target, computed with no transport.
template <typename T>
std::vector<float> predict(const Case &test, int rank) {
  ResolvedCollective own = test.resolve(rank);
  std::vector<Transfer> inflows = own.receives;
  auto full = std::make_shared<const Shard>(own.target);
  if (own.kind == StepKind::AllReduce)
    for (int member : own.group)
      inflows.push_back({member, full, full});
  std::vector<float> target(own.target.getNumElements(), NAN);
  for (const Transfer &inflow : inflows) {
    std::vector<float> source = widen(makeSource<T>(test, inflow.peer));
    RunList(*inflow.part, *inflow.peerShard, own.target)
        .forEach([&](auto from, auto to, auto length) {
          for (; length-- > 0; ++from, ++to)
            target[to] = std::isnan(target[to])            ? source[from]
                         : own.reduction == Reduction::Sum ? target[to] + source[from]
                                                           : std::max(target[to], source[from]);
        });
  }
  for (float &value : target)
    value = static_cast<float>(static_cast<T>(value));
  return target;
}

/// A prepared collective with its buffers. An all-reduce runs in place.
template <typename T = float>
struct Call {
  Call(Transport &transport, const Case &test, proto::DType dtype = proto::F32)
      : request(transport.prepare(test.resolve(transport.getRank(), dtype))),
        source(makeSource<T>(test, transport.getRank())),
        expected(predict<T>(test, transport.getRank())), test(test) {}

  void start() {
    bool isInPlace = test.kind == Collective::ALL_REDUCE;
    target = isInPlace ? source : std::vector<T>(expected.size());
    request->start(getBytes(isInPlace ? target : source), getBytes(target));
  }

  void finish() {
    request->wait();
    EXPECT_EQ(widen(target), expected) << test.source << " to " << test.target;
  }

  std::unique_ptr<Request> request;
  std::vector<T> source, target;
  std::vector<float> expected;
  Case test;
};

class Conformance : public Job {
protected:
  /// Threads read each other's buffers, so after a failure these must outlive all ranks.
  void runKeeping(const std::function<void(Transport &, std::optional<Call<>> &)> &body) {
    std::array<std::optional<Call<>>, numRanks> runs;
    runRanks([&](Transport &transport) {
      body(transport, runs[transport.getRank()]);
      if (GetParam() != "threads")
        runs[transport.getRank()].reset();
    });
  }
};

template <typename T>
void runAllCases(Transport &transport, proto::DType dtype) {
  for (const Case &test : cases) {
    Call<T> run(transport, test, dtype);
    run.start();
    run.finish();
  }
}

TEST_P(Conformance, GivesTheExactBitsOnUnevenAndEmptyShards) {
  for (int64_t pieceBytes : {8, 200, 0}) {
    options.pieceBytes = pieceBytes;
    runRanks([](Transport &transport) {
      runAllCases<float>(transport, proto::F32);
      runAllCases<BFloat16>(transport, proto::BF16);
    });
  }
}

TEST_P(Conformance, DelayedRanksWaitAtDifferentPlacesWithManyCollectivesInFlight) {
  runRanks([](Transport &transport) {
    int rank = transport.getRank();
    std::vector<Call<>> runs;
    runs.reserve(2 * cases.size());
    for (size_t i = 0; i < 2 * cases.size(); ++i)
      runs.emplace_back(transport, cases[i % cases.size()]);
    std::mt19937 random(rank);
    std::vector<Call<> *> running;
    for (int step = 0; step < 5; ++step) {
      for (Call<> &run : runs) {
        if (random() % 16 == 0)
          std::this_thread::sleep_for(3ms);
        run.start();
        running.push_back(&run);
        // Rank 0 waits at once, and the others ever more rarely.
        while (!running.empty() && (&run == &runs.back() || random() % (1 + rank * rank) == 0)) {
          std::swap(running[random() % running.size()], running.back());
          running.back()->finish();
          running.pop_back();
        }
      }
    }
  });
}

TEST_P(Conformance, ASendThatIsNotReceivedHoldsUpNoLaterReceive) {
  auto between = [](const char *source, const char *target) {
    return Case{Collective::EXCHANGE, source, target, "pp=4"};
  };
  runRanks([&](Transport &transport) {
    Call<> late(transport, between("[900] stages(1)", "[900] stages(2)"));
    Call<> in(transport, between("[90] stages(0)", "[90] stages(1)"));
    Call<> back(transport, between("[9] stages(1)", "[9] stages(0)"));
    Call<> go(transport, between("[9] stages(0)", "[9] stages(2)"));
    // Rank 2 receives only after rank 1 has got its input from rank 0 and answered.
    if (transport.getRank() != 2)
      late.start();
    for (Call<> *run : {&in, &back, &go}) {
      run->start();
      run->finish();
    }
    if (transport.getRank() == 2)
      late.start();
    late.finish();
  });
}

TEST_P(Conformance, WaitingForALateRankCountsAsBlocked) {
  runRanks([](Transport &transport) {
    Call<> run(transport, sumOfAll);
    std::chrono::nanoseconds before = transport.getBlockedTime();
    if (transport.getRank() == 3)
      std::this_thread::sleep_for(400ms);
    run.start();
    run.finish();
    if (transport.getRank() != 3)
      EXPECT_GT(transport.getBlockedTime() - before, 100ms);
  });
}

TEST_P(Conformance, AFailingRankStopsTheOthersWithItsReason) {
  runKeeping([](Transport &transport, auto &run) {
    run.emplace(transport, sumOfAll);
    auto sum = [&] {
      run->start();
      run->finish();
    };
    if (transport.getRank() == 2) {
      std::this_thread::sleep_for(200ms);
      transport.abort("the disk is full");
    }
    EXPECT_THAT(sum, refuses("the disk is full"));
  });
}

TEST_P(Conformance, ATimeOutNamesTheCollectiveAndWhoIsMissing) {
  options.timeoutSeconds = 1;
  runKeeping([](Transport &transport, auto &run) {
    run.emplace(transport, sumOfAll);
    if (transport.getRank() == 2)
      return std::this_thread::sleep_for(2s);
    run->start();
    EXPECT_THAT([&] { run->finish(); },
                refuses("time-out", "waited 1 s for rank 2 in all_reduce of f32 from [9]"));
  });
}

TEST_P(Conformance, RanksThatDisagreeAreNamed) {
  runKeeping([](Transport &transport, auto &run) {
    run.emplace(transport, transport.getRank() == 1 ? cases[0] : sumOfAll);
    auto sum = [&] {
      run->start();
      run->finish();
    };
    EXPECT_THAT(sum, refuses("runs all_reduce of f32 from [1001]", "from [9]", "rank 1"));
  });
}

TEST_P(Conformance, RefusesMisuse) {
  runRanks([](Transport &transport) {
    Call<> run(transport, sumOfAll);
    EXPECT_THAT([&] { run.request->wait(); }, refuses("without a start"));
    run.start();
    EXPECT_THAT([&] { run.request->start(nullptr, nullptr); }, refuses("started again"));
    run.finish();
    EXPECT_THAT([&] { transport.prepare(sumOfAll.resolve(transport.getRank() ^ 1)); },
                refuses("was not resolved for rank"));
  });
}

/// Takes 5 GB, so it runs only with --gtest_also_run_disabled_tests.
TEST_P(Conformance, DISABLED_MovesMoreThanTwoGibibytes) {
  options.pieceBytes = 0;
  const Case large = {Collective::EXCHANGE, "[2200000001] stages(0)", "[2200000001] stages(1)",
                      "pp=4"};
  runRanks([&](Transport &transport) {
    int rank = transport.getRank();
    std::vector<uint8_t> values(rank < 2 ? 2'200'000'001 : 0);
    for (size_t i = 0; rank == 0 && i < values.size(); ++i)
      values[i] = i % 251;
    std::unique_ptr<Request> request = transport.prepare(large.resolve(rank, proto::U8));
    request->start(getBytes(values), getBytes(values));
    request->wait();
    size_t numRight = 0;
    for (size_t i = 0; i < values.size(); ++i)
      numRight += values[i] == i % 251 ? 1 : 0;
    EXPECT_EQ(numRight, values.size());
  });
}

INSTANTIATE_TEST_SUITE_P(Transports, Conformance, testing::ValuesIn(Job::getTransports()),
                         [](const auto &test) { return test.param; });

} // namespace
} // namespace autopar::test
