#include "autopar/Sharding/Redistribution.h"

#include "RandomLayouts.h"
#include "Support.h"
#include "autopar/Sharding/Shard.h"

namespace autopar {
namespace redistribution_tests {

const Mesh mesh = Mesh::parse("pp=3,x=4,y=2,z=2");

/// Each step's kind and axes: "slice(y) all_gather(x)".
std::string plan(const char *source, const char *target) {
  std::string text;
  for (const Step &step :
       planRedistribution(Layout::parse(source, mesh), Layout::parse(target, mesh), mesh)) {
    std::string axes;
    for (const Axis &axis : getStepAxes(step, mesh).value_or(Axes()))
      axes += (axes.empty() ? "" : ",") + mesh.str(axis);
    text += (text.empty() ? "" : " ") + std::string(getName(step.kind)) + "(" + axes + ")";
  }
  return text;
}

bool connects(StepKind kind, const char *source, const char *target) {
  return getStepAxes({kind, Layout::parse(source, mesh), Layout::parse(target, mesh)}, mesh)
      .has_value();
}

int64_t getShardSize(const Layout &layout, const Mesh &mesh) {
  int64_t largest = 0;
  for (int rank = 0; rank < mesh.getNumRanks(); ++rank)
    largest = std::max(largest, getShard(layout, mesh, rank).getNumElements());
  return largest;
}

TEST(Redistribution, PlainCasesTakeOneStep) {
  EXPECT_EQ(plan("[8:x]", "[8:x]"), "");
  EXPECT_EQ(plan("[8, 7]", "[8:x, 7:y]"), "slice(x,y)");
  EXPECT_EQ(plan("[50257:x+y]", "[50257]"), "all_gather(x,y)");
  EXPECT_EQ(plan("[3 x 5:x x 64]", "[960]"), "all_gather(x)");
  EXPECT_EQ(plan("[8:x]", "[8:x/2]"), "all_gather(x%2)");
  EXPECT_EQ(plan("[] partial(x, y)", "[]"), "all_reduce(x,y)");
  EXPECT_EQ(plan("[3] partial_max(x, y)", "[3:y+x]"), "reduce_scatter(y,x)");
  EXPECT_EQ(plan("[7:x, 5]", "[7, 5:x]"), "all_to_all(x)");
  EXPECT_EQ(plan("[8:y, 7:z]", "[8:z, 7:y]"), "permute(y,z)");
  EXPECT_EQ(plan("[8] partial(x)", "[8] partial(x, y)"), "unreduce(y)");
}

TEST(Redistribution, ReducesAsLittleAsItCan) {
  EXPECT_EQ(plan("[8, 8] partial(x)", "[8:y, 8]"), "slice(y) all_reduce(x)");
  EXPECT_EQ(plan("[8, 8] partial(x)", "[8:x, 8:y]"), "slice(y) reduce_scatter(x)");
  EXPECT_EQ(plan("[16] partial(x)", "[16:x+y]"), "slice(y) reduce_scatter(x)");
  EXPECT_EQ(plan("[8] partial(x, y, z)", "[8:x]"), "reduce_scatter(x) all_reduce(y,z)");
  EXPECT_EQ(plan("[8:y] partial(x, z)", "[8]"), "all_reduce(x,z) all_gather(y)");
}

TEST(Redistribution, KeepsWhatTheTargetLeavesPartial) {
  EXPECT_EQ(plan("[8] partial(x, y)", "[8] partial(x%2)"), "all_reduce(x/2,y)");
  EXPECT_EQ(plan("[8] partial(x, y)", "[8] partial(y, z)"), "all_reduce(x) unreduce(z)");
  EXPECT_EQ(plan("[8] partial_max(x)", "[8] partial(x)"), "all_reduce(x) unreduce(x)");
}

TEST(Redistribution, NeverRematerialises) {
  const char *source = "[16:y, 16, 16:x]";
  const char *target = "[16, 16:x+y, 16]";
  EXPECT_EQ(plan(source, target), "all_to_all(x) all_to_all(y)");
  for (const Step &step :
       planRedistribution(Layout::parse(source, mesh), Layout::parse(target, mesh), mesh))
    EXPECT_EQ(getShardSize(step.target, mesh), 512);
}

TEST(Redistribution, GathersLast) {
  EXPECT_EQ(plan("[8:x, 8]", "[8, 8:y]"), "slice(y) all_gather(x)");
  EXPECT_EQ(plan("[8:x+y]", "[8:y]"), "permute(x,y) all_gather(x)");
}

TEST(Redistribution, ExchangesWhereNoSequenceFits) {
  EXPECT_EQ(plan("[12:y]", "[3 x 4:y]"), "exchange(y)");
  EXPECT_EQ(plan("[10:x+y, 4:z]", "[10:y+x, 4:z]"), "exchange(x,y)");
  EXPECT_EQ(plan("[6:x]", "[6:x/2]"), "exchange(x)");
}

TEST(Redistribution, CrossesStages) {
  EXPECT_EQ(plan("[8:x] stages(0)", "[8:x] stages(2)"), "exchange(pp)");
  EXPECT_EQ(plan("[8] partial(x) stages(0)", "[8:x] stages(1)"), "reduce_scatter(x) exchange(pp)");
  EXPECT_EQ(plan("[8:x]", "[8] stages(1)"), "slice() all_gather(x)");
  EXPECT_EQ(plan("[8] stages(2)", "[8] partial(pp) stages(0, 2)"), "unreduce(pp)");
  EXPECT_EQ(plan("[8] partial(pp, y) stages(0, 2)", "[8] stages(0, 2)"), "all_reduce(pp,y)");
}

TEST(Redistribution, DoesNotDependOnTheNumberOfRanks) {
  Mesh large = Mesh::parse("x=1024,y=1024");
  auto steps = planRedistribution(Layout::parse("[4096:y, 1048576, 4096:x]", large),
                                  Layout::parse("[4096, 1048576:x+y, 4096]", large), large);
  EXPECT_EQ(steps.size(), 2);
}

TEST(Redistribution, RefusesDifferentShapes) {
  EXPECT_THAT([] { plan("[8]", "[2, 4]"); }, refuses("[8]", "[2, 4]"));
}

TEST(Redistribution, StepsMustFitTheirKind) {
  EXPECT_FALSE(connects(StepKind::Slice, "[8:x]", "[8]"));
  EXPECT_FALSE(connects(StepKind::Slice, "[8] stages(0)", "[8]"));
  EXPECT_FALSE(connects(StepKind::Slice, "[8] partial(pp)", "[8] partial(pp) stages(0)"));
  EXPECT_FALSE(connects(StepKind::Unreduce, "[8] stages(0)", "[8] partial_max(pp)"));
  EXPECT_FALSE(connects(StepKind::AllReduce, "[8]", "[8]"));
  EXPECT_FALSE(connects(StepKind::AllReduce, "[8] partial(x, y)", "[8] partial_max(y)"));
  EXPECT_FALSE(connects(StepKind::AllGather, "[8:x+y]", "[8:y]"));
  EXPECT_FALSE(connects(StepKind::AllGather, "[8:x] partial(y)", "[8]"));
  EXPECT_FALSE(connects(StepKind::ReduceScatter, "[8] partial(x)", "[8:y]"));
  EXPECT_FALSE(connects(StepKind::AllToAll, "[8:y, 8]", "[8, 8:z]"));
  EXPECT_FALSE(connects(StepKind::Permute, "[10:x+y]", "[10:y+x]"));
  EXPECT_FALSE(connects(StepKind::Exchange, "[8] partial(x)", "[8]"));
  EXPECT_FALSE(connects(StepKind::Exchange, "[8]", "[9]"));
}

TEST(Redistribution, RandomPlansAreChainsOfValidStepsWithinTheBound) {
  for (int seed = 0; seed < getCaseCount(3000) && !HasFailure(); ++seed) {
    RandomLayouts random(seed, 64);
    const Mesh &mesh = random.mesh;
    Shape shape = random.drawShape();
    Layout current = random.drawAny(shape).canonical();
    Layout target = random.drawAny(shape).canonical();
    SCOPED_TRACE(mesh.str() + ": " + current.str(mesh) + " to " + target.str(mesh));
    int64_t bound = std::max(getShardSize(current, mesh), getShardSize(target, mesh));
    for (const Step &step : planRedistribution(current, target, mesh)) {
      EXPECT_EQ(step.source, current);
      EXPECT_EQ(step.target, Layout::parse(step.target.str(mesh), mesh));
      EXPECT_TRUE(getStepAxes(step, mesh));
      EXPECT_LE(getShardSize(step.target, mesh), bound);
      current = step.target;
    }
    EXPECT_EQ(current, target);
  }
}

} // namespace redistribution_tests
} // namespace autopar
