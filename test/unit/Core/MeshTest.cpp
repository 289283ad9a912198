#include "autopar/Sharding/Mesh.h"

#include "Support.h"
#include "autopar/Support/Text.h"

namespace autopar {
namespace {

using testing::ElementsAre;

TEST(Mesh, ParsesAndPrints) {
  Mesh mesh = Mesh::parse(" data = 2 , pp=3,mp=4 ");
  EXPECT_EQ(mesh.str(), "data=2,pp=3,mp=4");
  EXPECT_EQ(mesh.getNumRanks(), 24);
  EXPECT_EQ(Mesh::parse("").getNumRanks(), 1);
}

TEST(Mesh, AxesAnswerToEverySpellingOfTheirRole) {
  Mesh mesh = Mesh::parse("data=2,fsdp=2,pipe=2,cp=2,model=2,other=2");
  EXPECT_EQ(mesh.findAxis(AxisRole::Data), mesh.parseAxis("dp"));
  EXPECT_EQ(mesh.findAxis(AxisRole::Sharding), mesh.parseAxis("sharding"));
  EXPECT_EQ(mesh.findAxis(AxisRole::Pipeline), mesh.parseAxis("pp"));
  EXPECT_EQ(mesh.findAxis(AxisRole::Context), mesh.parseAxis("sep"));
  EXPECT_EQ(mesh.parseAxis("mp"), mesh.getAxis(4));
  EXPECT_EQ(mesh.getRole(5), AxisRole::Plain);
}

TEST(Mesh, RefusesBadText) {
  std::pair<const char *, const char *> cases[] = {{"dp=0", "size of axis 'dp'"},
                                                   {"dp=-2", "'-2'"},
                                                   {"dp=2.5", "'2.5'"},
                                                   {"dp=99999999999999999999", "size of axis 'dp'"},
                                                   {"dp=2,dp=2", "'dp' appears twice"},
                                                   {"tp=2,mp=2", "two spellings"},
                                                   {"dp", "name=size"},
                                                   {"dp=2,", "name=size"},
                                                   {"_=2", "no axis name"},
                                                   {"a+b=2", "no axis name"},
                                                   {"a=1024,b=1024,c=2", "limit of 1048576"}};
  for (auto test : cases)
    EXPECT_THAT([&] { Mesh::parse(test.first); }, refuses(test.first, test.second));
}

TEST(Mesh, NamesPartsOfAxes) {
  Mesh mesh = Mesh::parse("dp=2,tp=8");
  EXPECT_EQ(mesh.parseAxis("tp/2%2"), (Axis{1, 2, 2}));
  for (const char *text : {"tp", "tp/4", "tp/2%2", "tp%2"})
    EXPECT_EQ(mesh.str(mesh.parseAxis(text)), text);
  for (const char *text : {"tp/3", "tp%3", "tp/4%4", "tp/0", "tp%", "tp%2/2"})
    EXPECT_THAT([&] { mesh.parseAxis(text); }, refuses(text, "no part"));
  EXPECT_THAT([&] { mesh.parseAxis("tq"); }, refuses("'tq'", "did you mean 'tp'"));
  EXPECT_THAT([] { Mesh().parseAxis("tp"); }, refuses("'tp'", "no axes"));
}

TEST(Mesh, OrdersGroupsWithTheFirstAxisMajor) {
  Mesh mesh = Mesh::parse("pp=2,tp=4");
  EXPECT_EQ(mesh.getStage(6), 1);
  EXPECT_EQ(mesh.getCoordinate(6, mesh.parseAxis("tp")), 2);
  EXPECT_THAT(mesh.getGroup(6, {}), ElementsAre(6));
  EXPECT_THAT(mesh.getGroup(6, Axes{mesh.parseAxis("tp/2")}), ElementsAre(4, 6));
  EXPECT_THAT(mesh.getGroup(6, Axes{mesh.parseAxis("tp%2"), mesh.parseAxis("pp")}),
              ElementsAre(2, 6, 3, 7));
}

TEST(Mesh, TreatsAxesAsSets) {
  Mesh mesh = Mesh::parse("x=8,y=6,z=1");
  auto axes = [&](std::string_view text) {
    Axes result;
    for (std::string_view name : split(text, ','))
      result.push_back(mesh.parseAxis(name));
    return result;
  };
  EXPECT_FALSE(overlap(axes("x/4,y"), axes("x%4")));
  EXPECT_TRUE(overlap(axes("x/2"), axes("x%4")));
  EXPECT_EQ(normalize(axes("y,x%2,z,x/4,x/2%2")), axes("x,y"));
  EXPECT_EQ(unite(axes("x/2"), axes("x%4,y")), axes("x,y"));
  EXPECT_EQ(unite(axes("y%2"), axes("y%3")), std::nullopt);
  EXPECT_EQ(subtract(axes("x,y"), axes("x/2%2,y")), axes("x/4,x%2"));
  EXPECT_EQ(subtract(axes("x,y%2"), axes("y%3")), axes("x"));
}

TEST(Mesh, PutsTimeAboveItsRanks) {
  Mesh timed = Mesh::parse("dp=2,tp=3").withTime(4);
  EXPECT_EQ(timed.str(), "micro=4,dp=2,tp=3");
  EXPECT_EQ(Mesh::parse(timed.str()).findAxis(AxisRole::Time), timed.getAxis(0));
  EXPECT_EQ(timed.withCoordinate(5, timed.getAxis(0), 2), 2 * 6 + 5);
  EXPECT_EQ(Mesh().withTime(1).str(), "micro=1");
  EXPECT_THAT([&] { timed.withTime(2); }, refuses("already has"));
  EXPECT_THAT([] { Mesh().withTime(0); }, refuses("not 0"));
  EXPECT_THAT([] { Mesh::parse("dp=1024").withTime(1025); }, refuses("from 1 to 1024"));
}

} // namespace
} // namespace autopar
