#include "TransportSupport.h"

namespace autopar {
namespace {

using proto::Collective;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;

const Mesh mesh = Mesh::parse("pp=3,x=3,y=3");

ResolvedCollective resolve(Collective::Kind kind, const char *source, const char *target,
                           int rank) {
  return resolveCollective(makeCollective(kind, proto::F32, source, target), mesh, rank);
}

/// Each transfer's peer and number of elements.
std::vector<std::pair<int, int64_t>> getCounts(const std::vector<Transfer> &transfers) {
  std::vector<std::pair<int, int64_t>> counts;
  for (const Transfer &transfer : transfers)
    counts.emplace_back(transfer.peer, transfer.part->getNumElements());
  return counts;
}

TEST(TransportResolve, EmptyShardsSendNothing) {
  ResolvedCollective gather = resolve(Collective::ALL_GATHER, "[2:x, 5]", "[2, 5]", 7);
  EXPECT_THAT(gather.group, ElementsAre(1, 4, 7));
  EXPECT_THAT(gather.sends, IsEmpty());
  EXPECT_THAT(getCounts(gather.receives), ElementsAre(Pair(1, 5), Pair(4, 5)));
}

TEST(TransportResolve, APermutationSendsEachShardOnce) {
  std::vector<int> receivers;
  for (int rank = 0; rank < 9; ++rank) {
    ResolvedCollective permute = resolve(Collective::PERMUTE, "[6:x]", "[6:y]", rank);
    ASSERT_EQ(permute.sends.size(), 1);
    receivers.push_back(permute.sends.front().peer);
    EXPECT_EQ(receivers.back() == rank, rank / 3 == rank % 3);
  }
  EXPECT_THAT(receivers, testing::UnorderedElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8));
}

TEST(TransportResolve, AShiftPassesEachShardAroundTheRing) {
  const Mesh rings = Mesh::parse("sep=3,x=2");
  Collective shift = makeCollective(Collective::PERMUTE, proto::F32, "[5:x]", "[5:x]");
  shift.set_shift(1);
  ResolvedCollective last = resolveCollective(shift, rings, 5);
  EXPECT_THAT(getCounts(last.sends), ElementsAre(Pair(1, 2)));
  EXPECT_THAT(getCounts(last.receives), ElementsAre(Pair(3, 2)));
  EXPECT_THROW(resolveCollective(shift, mesh, 0), Error);
  for (int distance : {-1, 0, 3}) {
    shift.set_shift(distance);
    EXPECT_THROW(resolveCollective(shift, rings, 0), Error) << distance;
  }
}

TEST(TransportResolve, OnlyStagesThatHoldTheValueTakePart) {
  auto resolveSend = [](int rank) {
    return resolve(Collective::EXCHANGE, "[6:x] stages(0)", "[6:x] stages(2)", rank);
  };
  EXPECT_THAT(getCounts(resolveSend(4).sends), ElementsAre(Pair(22, 2)));
  EXPECT_THAT(getCounts(resolveSend(22).receives), ElementsAre(Pair(4, 2)));
  EXPECT_THAT(resolveSend(13).group, IsEmpty());
  EXPECT_THAT(
      resolve(Collective::ALL_REDUCE, "[] partial(pp) stages(0, 2)", "[] stages(0, 2)", 4).group,
      ElementsAre(4, 22));
}

TEST(TransportResolve, RefusesWhatCannotRun) {
  auto resolveChanged = [](void (*change)(Collective &)) {
    return [change] {
      Collective collective =
          makeCollective(Collective::REDUCE_SCATTER, proto::F32, "[6] partial(x)", "[6:x]");
      change(collective);
      resolveCollective(collective, mesh, 0);
    };
  };
  EXPECT_THAT(resolveChanged([](Collective &c) { c.set_kind(Collective::ALL_GATHER); }),
              refuses("all_gather of f32 from [6] partial(x) to [6:x]", "no step"));
  EXPECT_THAT(resolveChanged([](Collective &c) { c.clear_kind(); }), refuses("unknown kind"));
  EXPECT_THAT(resolveChanged([](Collective &c) { c.clear_dtype(); }), refuses("element type"));
  EXPECT_THAT(resolveChanged([](Collective &c) { c.set_dtype(proto::BOOL); }), refuses("booleans"));
  EXPECT_THAT(resolveChanged([](Collective &c) { c.set_target_layout("[6:z]"); }), refuses("'z'"));
  EXPECT_THAT(resolveChanged([](Collective &c) { c.mutable_target()->set_bytes(7); }),
              refuses("target buffer has 7 bytes", "needs 8"));
  EXPECT_THAT(resolveChanged([](Collective &c) { c.mutable_source()->set_offset(2); }),
              refuses("offset 2"));
  EXPECT_THAT(resolveChanged([](Collective &c) { c.mutable_target()->set_offset(20); }),
              refuses("overlap"));
  EXPECT_THAT([] { resolve(Collective::ALL_GATHER, "[6:x]", "[6]", 27); }, refuses("no rank 27"));
}

TEST(TransportResolve, TheMembersOfAGroupShareItAndTheirShards) {
  Mesh wide = Mesh::parse("x=64");
  CollectiveResolver resolver(wide, 1);
  Collective gather = makeCollective(Collective::ALL_GATHER, proto::F32, "[64:x]", "[64]");
  EXPECT_EQ(resolver.check(gather, 3).group.data(), resolver.check(gather, 60).group.data());
  EXPECT_EQ(resolver.resolve(gather, 3).receives[7].part,
            resolver.resolve(gather, 7).sends[0].part);
}

ResolvedCollective resolveInTime(Collective::Kind kind, const char *source, const char *target,
                                 int microBatch) {
  Collective collective = makeCollective(kind, proto::F32, source, target);
  collective.set_micro_batch(microBatch);
  return resolveCollective(collective, mesh, 4, 2);
}

TEST(TransportResolve, AMicroBatchHasItsOwnShardsAndRealPeers) {
  auto gather = [](int microBatch) {
    return resolveInTime(Collective::ALL_GATHER, "[3:micro, 3:y]", "[3:micro, 3]", microBatch);
  };
  EXPECT_THAT(getCounts(gather(0).receives), ElementsAre(Pair(3, 2), Pair(4, 2), Pair(5, 2)));
  EXPECT_THAT(getCounts(gather(1).sends), ElementsAre(Pair(3, 1), Pair(4, 1), Pair(5, 1)));
  EXPECT_THAT(gather(1).group, ElementsAre(3, 4, 5));
  EXPECT_EQ(gather(1).rank, 4);
  EXPECT_THAT([&] { gather(2); }, refuses("micro-batch 2 of 2"));
}

TEST(TransportResolve, NothingRunsAlongTime) {
  auto expectRefusal = [](Collective::Kind kind, const char *source, const char *target) {
    EXPECT_THAT([&] { resolveInTime(kind, source, target, 1); }, refuses("along the time axis"));
  };
  expectRefusal(Collective::ALL_REDUCE, "[] partial(micro, x)", "[]");
  expectRefusal(Collective::ALL_GATHER, "[4:micro]", "[4]");
  expectRefusal(Collective::EXCHANGE, "[12:micro+x]", "[12:y]");
  EXPECT_THAT(
      resolveInTime(Collective::ALL_REDUCE, "[] partial(micro, x)", "[] partial(micro)", 1).group,
      ElementsAre(1, 4, 7));
  EXPECT_THAT(
      resolveInTime(Collective::EXCHANGE, "[2:micro x 5:y x 7]", "[2:micro x 7:y x 5]", 1).group,
      ElementsAre(3, 4, 5));
}

TEST(TransportResolve, PassesTheCommunicatorOn) {
  Collective collective = makeCollective(Collective::ALL_REDUCE, proto::F32, "[] partial(x)", "[]");
  collective.set_communicator(2);
  EXPECT_EQ(resolveCollective(collective, mesh, 0).communicator, 2);
  collective.set_communicator(-1);
  EXPECT_THAT([&] { resolveCollective(collective, mesh, 0); }, refuses("communicator is negative"));
}

} // namespace
} // namespace autopar
