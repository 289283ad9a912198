#include "autopar-c/Topology.h"

#include <gmock/gmock.h>

namespace {

using testing::ElementsAre;

class CApiTopologyTest : public testing::Test {
protected:
  void SetUp() override {
    ASSERT_EQ(autoparTopologyCreate("dp=2, mp=2, pp=2", &topology), AUTOPAR_OK);
  }
  void TearDown() override { autoparTopologyDestroy(topology); }

  static void expectError(AutoparStatus status, const std::string &text) {
    EXPECT_EQ(status, AUTOPAR_ERROR);
    EXPECT_THAT(autoparLastError(), testing::HasSubstr(text));
  }

  AutoparTopology *topology = nullptr;
  int ranks[8] = {};
};

TEST_F(CApiTopologyTest, AnswersIntoTheCallersArrays) {
  EXPECT_STREQ(autoparTopologyMesh(topology), "dp=2,mp=2,pp=2");
  size_t count = 0;
  EXPECT_STREQ(autoparTopologyNames(topology, &count)[1], "mp");
  EXPECT_EQ(count, 3U);
  ASSERT_EQ(autoparTopologyGroups(topology, "tp", ranks, 8), AUTOPAR_OK);
  EXPECT_THAT(ranks, ElementsAre(0, 2, 1, 3, 4, 6, 5, 7));
  AutoparStage stage;
  ASSERT_EQ(autoparTopologyStage(topology, 5, &stage), AUTOPAR_OK);
  EXPECT_TRUE(stage.isLast);
  EXPECT_THAT(stage.receivePrevious, ElementsAre(4, 5));
}

TEST_F(CApiTopologyTest, RefusesShortArraysAndNullPointers) {
  expectError(autoparTopologyGroups(topology, "dp", ranks, 7), "8 elements, but its array holds 7");
  expectError(autoparTopologyRanksAt(topology, "dp", 1, ranks, 3), "4 elements");
  EXPECT_THAT(ranks, testing::Each(0));
  expectError(autoparTopologyGroup(topology, 0, "dp", nullptr, 8), "NULL");
  expectError(autoparTopologySize(topology, nullptr, ranks), "NULL");
  expectError(autoparTopologyIndex(nullptr, 0, "dp", ranks), "NULL");
  expectError(autoparTopologyRank(topology, nullptr, 1, ranks), "NULL");
  expectError(autoparTopologyStage(topology, 0, nullptr), "NULL");
  AutoparTopology *refused = topology;
  expectError(autoparTopologyCreate("dp", &refused), "name=size");
  EXPECT_EQ(refused, nullptr);
  EXPECT_EQ(autoparTopologyNumRanks(nullptr), 0);
}

} // namespace
