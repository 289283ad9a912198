#include "autopar/Sharding/Shard.h"

#include "Support.h"

namespace autopar {
namespace shard_tests {

using testing::ElementsAre;

const Mesh mesh = Mesh::parse("pp=2,tp=4");

Shard parseShard(const char *text, int rank) {
  return getShard(Layout::parse(text, mesh), mesh, rank);
}

TEST(Shard, TheFirstRanksHoldOneMore) {
  EXPECT_THAT(parseShard("[6:tp]", 1).dims[0], ElementsAre(Interval{2, 4}));
  EXPECT_THAT(parseShard("[6:tp]", 2).dims[0], ElementsAre(Interval{4, 5}));
  EXPECT_THAT(parseShard("[6:tp/2+tp%2]", 1).dims[0], ElementsAre(Interval{2, 3}));
  EXPECT_THAT(parseShard("[3:tp, 5]", 3).getShape(), ElementsAre(0, 5));
}

TEST(Shard, FusedHeadsGiveOneIntervalEach) {
  EXPECT_THAT(parseShard("[3 x 4:tp x 2]", 1).dims[0],
              ElementsAre(Interval{2, 4}, Interval{10, 12}, Interval{18, 20}));
}

TEST(Shard, OtherStagesHoldNothing) {
  EXPECT_EQ(parseShard("[] stages(1)", 0).getNumElements(), 0);
  EXPECT_EQ(parseShard("[] stages(1)", 4).getNumElements(), 1);
  EXPECT_THAT(parseShard("[2, 3] stages(1)", 0).getShape(), ElementsAre(0, 0));
}

TEST(Shard, RunsSpanWholeMinorDimensions) {
  Shard part = parseShard("[2, 8:tp, 5]", 1);
  std::vector<Shape> runs;
  RunList(part, Shard::full(Shape{2, 8, 5}), part)
      .forEach(
          [&](int64_t from, int64_t to, int64_t length) { runs.push_back({from, to, length}); });
  EXPECT_THAT(runs, ElementsAre(Shape{10, 0, 10}, Shape{50, 10, 10}));
}

} // namespace shard_tests
} // namespace autopar
