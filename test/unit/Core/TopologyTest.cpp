#include "autopar/Core/Topology.h"

#include "Support.h"

#include <numeric>

namespace autopar {
namespace {

using testing::ElementsAre;
using Groups = std::vector<std::vector<int>>;

Topology make(std::string_view mesh) { return Topology(Mesh::parse(mesh)); }

TEST(Topology, GivesPaddlesGroupsAlongOneAxis) {
  Topology topology = make("dp=2,mp=2,pp=2");
  EXPECT_EQ(topology.getGroups("dp"), (Groups{{0, 4}, {1, 5}, {2, 6}, {3, 7}}));
  EXPECT_EQ(topology.getGroups("mp"), (Groups{{0, 2}, {1, 3}, {4, 6}, {5, 7}}));
  EXPECT_THAT(topology.getRanksAt("mp", 0), ElementsAre(0, 1, 4, 5));
}

TEST(Topology, GivesPaddlesFusedGroups) {
  Topology topology =
      Topology::fromDegrees({{"mp", 2}, {"sep", 2}, {"dp", 2}, {"sharding", 2}, {"pp", 2}});
  Groups dataAndContext = {{0, 2, 16, 18},  {1, 3, 17, 19},  {4, 6, 20, 22},   {5, 7, 21, 23},
                           {8, 10, 24, 26}, {9, 11, 25, 27}, {12, 14, 28, 30}, {13, 15, 29, 31}};
  Groups pipeAndModel = {{0, 1, 8, 9},     {2, 3, 10, 11},   {4, 5, 12, 13},   {6, 7, 14, 15},
                         {16, 17, 24, 25}, {18, 19, 26, 27}, {20, 21, 28, 29}, {22, 23, 30, 31}};
  EXPECT_EQ(topology.getGroups("dp+sep"), dataAndContext);
  EXPECT_EQ(topology.getGroups("pp+mp"), pipeAndModel);
  EXPECT_THAT(topology.getGroup(2, "sep+dp"), ElementsAre(0, 16, 2, 18));
}

TEST(Topology, PutsDegreesInTheDefaultOrder) {
  Topology topology = Topology::fromDegrees({{"model", 4}, {"data", 3}});
  EXPECT_EQ(topology.getMesh().str(), "dp=3,pp=1,sharding=1,sep=1,tp=4");
  EXPECT_THAT(topology.getNames(), ElementsAre("dp", "pp", "sharding", "sep", "tp"));
  EXPECT_EQ(topology.getNumRanks(), 12);
  EXPECT_THAT([] { Topology::fromDegrees({{"x", 2}}); }, refuses("no degree 'x'", "write a mesh"));
  EXPECT_THAT([] { Topology::fromDegrees({{"tp", 2}, {"mp", 2}}); }, refuses("'tp' and 'mp'"));
  EXPECT_THAT([] { Topology::fromDegrees({{"pp", 0}}); }, refuses("size of axis 'pp'"));
}

TEST(Topology, TurnsRanksIntoCoordinatesAndBack) {
  Topology topology = make("data=2,x=3,one=1,mp=4");
  for (int rank = 0; rank < 24; ++rank) {
    std::vector<int> at = topology.getCoordinates(rank);
    ASSERT_THAT(at, ElementsAre(rank / 12, rank / 4 % 3, 0, rank % 4));
    EXPECT_EQ(topology.getRank({{"tp", at[3]}, {"dp", at[0]}, {"x", at[1]}}), rank);
  }
  EXPECT_EQ(topology.withCoordinates(17, {{"x", 2}, {"model", 0}}), 20);
  EXPECT_EQ(topology.withCoordinates(17, {}), 17);
}

TEST(Topology, GroupsDivideTheRanksAndAgreeWithEachRanksView) {
  Topology topology = make("dp=3,pp=2,tp=4");
  std::vector<int> all(24);
  std::iota(all.begin(), all.end(), 0);
  for (const char *axes : {"dp", "tp", "tp+dp", "pp+sep", "tp/2", "tp%2+pp", "dp+pp+tp"}) {
    SCOPED_TRACE(axes);
    std::vector<int> seen;
    for (const std::vector<int> &group : topology.getGroups(axes)) {
      ASSERT_EQ(std::ssize(group), topology.getSize(axes));
      for (int index = 0; index < std::ssize(group); ++index) {
        int rank = seen.emplace_back(group[index]);
        EXPECT_EQ(topology.getGroup(rank, axes), group);
        EXPECT_EQ(topology.getIndex(rank, axes), index);
        EXPECT_EQ(topology.getFirstRank(rank, axes), group.front());
        EXPECT_THAT(topology.getRanksAt(axes, index), testing::Contains(rank));
      }
    }
    EXPECT_THAT(seen, testing::UnorderedElementsAreArray(all));
  }
}

TEST(Topology, ARoleThatTheMeshLacksHasSizeOne) {
  for (const char *mesh : {"", "x=2"}) {
    Topology topology = make(mesh);
    int last = topology.getNumRanks() - 1;
    EXPECT_EQ(topology.getSize("fsdp+cp"), 1);
    EXPECT_THAT(topology.getGroup(last, "tp"), ElementsAre(last));
    EXPECT_EQ(topology.withCoordinates(last, {{"pipe", 0}}), last);
    EXPECT_EQ(std::ssize(topology.getCheckGroup(last)), last + 1);
    Topology::Stage stage = topology.getStage(last);
    EXPECT_TRUE(stage.isFirst && stage.isLast);
    EXPECT_THAT(stage.sendNext, ElementsAre(last, last));
  }
}

TEST(Topology, StagesWrapAround) {
  Topology topology = make("dp=2,pp=3,tp=2");
  Topology::Stage first = topology.getStage(7), middle = topology.getStage(9),
                  last = topology.getStage(11);
  EXPECT_TRUE(first.isFirst && !first.isLast && !middle.isFirst && !middle.isLast && last.isLast);
  EXPECT_EQ(middle.index, 1);
  EXPECT_EQ(first.previousRank, 11);
  EXPECT_EQ(last.nextRank, 7);
  EXPECT_THAT(middle.sendNext, ElementsAre(9, 11));
  EXPECT_THAT(middle.sendPrevious, ElementsAre(9, 7));
  EXPECT_EQ(middle.sendNext, last.receivePrevious);
  EXPECT_EQ(middle.sendPrevious, first.receiveNext);
}

TEST(Topology, ACheckGroupSharesOneIndex) {
  Topology topology = make("dp=2,sharding=2,tp=2");
  EXPECT_THAT(topology.getCheckGroup(5), ElementsAre(4, 5, 6, 7));
  EXPECT_THAT(topology.getCheckGroup(5, "sharding"), ElementsAre(0, 1, 4, 5));
}

TEST(Topology, TheParallelModeIsTheFirstAxisAboveOne) {
  EXPECT_STREQ(make("dp=2,sharding=2,sep=2,tp=2,pp=2").getParallelMode(), "pipeline");
  EXPECT_STREQ(make("dp=2,sharding=2,sep=2,tp=2,pp=1").getParallelMode(), "tensor");
  EXPECT_STREQ(make("dp=2,sharding=2,cp=2").getParallelMode(), "context");
  EXPECT_STREQ(make("dp=2,fsdp=2").getParallelMode(), "sharding");
  EXPECT_STREQ(make("dp=2").getParallelMode(), "data");
  EXPECT_STREQ(make("").getParallelMode(), "data");
}

TEST(Topology, RefusesBadAxesRanksAndCoordinates) {
  Topology topology = make("dp=2,tp=4");
  EXPECT_THAT([&] { topology.getSize("tq"); }, refuses("unknown axis 'tq'", "did you mean 'tp'"));
  for (const char *axes : {"", "dp+", "+"})
    EXPECT_THAT([&] { topology.getGroups(axes); }, refuses("expected an axis"));
  EXPECT_THAT([&] { topology.getGroups("tp+mp"); }, refuses("'tp' and 'mp' overlap"));
  for (int rank : {-1, 8}) {
    auto refusal = refuses("no rank " + std::to_string(rank), "0 to 7");
    EXPECT_THAT([&] { topology.getCoordinates(rank); }, refusal);
    EXPECT_THAT([&] { topology.withCoordinates(rank, {}); }, refusal);
    EXPECT_THAT([&] { topology.getGroup(rank, "dp"); }, refusal);
    EXPECT_THAT([&] { topology.getCheckGroup(rank); }, refusal);
    EXPECT_THAT([&] { topology.getStage(rank); }, refusal);
  }
  EXPECT_THAT([&] { topology.getRanksAt("tp", 4); }, refuses("'tp' has no index 4", "0 to 3"));
  EXPECT_THAT([&] { topology.withCoordinates(0, {{"dp", -1}}); }, refuses("no index -1"));
  EXPECT_THAT([&] { topology.withCoordinates(0, {{"pp", 1}}); }, refuses("'pp' has no index 1"));
  EXPECT_THAT([&] { topology.getRank({{"dp", 1}}); }, refuses("lack axis 'tp'"));
  EXPECT_THAT([&] { topology.getRank({{"dp", 1}, {"data", 0}}); }, refuses("name each axis once"));
}

} // namespace
} // namespace autopar
