#include "autopar/Strategy/Shares.h"
#include "Support.h"
#include "autopar/Sharding/Shard.h"
#include "autopar/Strategy/Strategy.h"

namespace autopar {
namespace {

Shape getPieces(std::string_view meshText, std::string_view layoutText) {
  Mesh mesh = Mesh::parse(meshText);
  Layout layout = Layout::parse(layoutText, mesh);
  Shape pieces;
  for (int rank = 0; rank < mesh.getNumRanks(); ++rank)
    pieces.push_back(getLocalSize(layout.dims.front(), mesh, rank));
  return pieces;
}

TEST(Shares, TheSlowestPositionEndsAsEarlyAsItCan) {
  EXPECT_EQ(getPieces("dp=3:1", "[8:dp]"), Shape({6, 2}));
  // Rounding each to its nearest would give 5, 4, 2 and 1, and the third would end last.
  EXPECT_EQ(getPieces("dp=3:3:1:1", "[12:dp]"), Shape({5, 5, 1, 1}));
  EXPECT_EQ(getPieces("dp=1:3", "[281474976710656:dp]"), Shape({1L << 46, 3L << 46}));
}

TEST(Shares, NoPositionIsLeftEmptyWhileAnotherHasTwo) {
  EXPECT_EQ(getPieces("dp=1000:1:1", "[5:dp]"), Shape({3, 1, 1}));
  EXPECT_EQ(getPieces("dp=1:1000:1", "[2:dp]"), Shape({1, 1, 0}));
}

TEST(Shares, APartOfTheAxisSplitsEqually) {
  EXPECT_EQ(getPieces("dp=5:1:1:1", "[8:dp/2]"), Shape({4, 4, 4, 4}));
  EXPECT_EQ(getPieces("dp=5:1:1:1", "[8:dp/2+dp%2]"), Shape({2, 2, 2, 2}));
  EXPECT_EQ(getPieces("dp=3:1,tp=2", "[8:dp+tp]"), Shape({3, 3, 1, 1}));
}

TEST(Shares, AStrategyGivesThemInAnyUnit) {
  auto read = [](std::string_view text) {
    return getMesh(parseStrategy(text, "s")).strWithShares();
  };
  EXPECT_EQ(read(R"({"mesh": "dp=2,tp=2", "shares": {"DATA": [0.75, 0.25], "tp": [7, 7]}})"),
            "dp=3:1,tp=2");
  EXPECT_EQ(read(R"(mesh: "dp=2" shares { key: "dp" value { sizes: [989, 312] } })"), "dp=989:312");
  EXPECT_EQ(read(R"({"mesh": "dp=2", "shares": {"dp": [1e300, 1e-300]}})"), "dp=1048576:1");
}

TEST(Shares, BadOnesAreNamed) {
  for (auto [keys, message] :
       {std::pair{R"("shares": {"dp": [3]})", "a number for each of the 4 positions"},
        {R"("shares": {"dp": [3, 0, 1, 1]})", "'shares.dp' must be a finite number above 0"},
        {R"("shares": {"dp": 3})", "'shares.dp' must be a list"},
        {R"("shares": {"dp": [3, "1", 1, 1]})", "'shares.dp[1]' must be a number"},
        {R"("shares": {"tp": [3, 1]})", "shares: unknown axis 'tp'"},
        {R"("shares": {"dp/2": [3, 1]})", "names a part of an axis"},
        {R"("shares": {"dp": [3, 1, 1, 1], "data": [3, 1, 1, 1]})", "names axis 'dp' twice"}}) {
    std::string text = std::string(R"({"mesh": "dp=4", )") + keys + "}";
    EXPECT_THAT([&] { parseStrategy(text, "s"); }, refuses(message));
  }
  EXPECT_THAT([] { parseStrategy(R"({"mesh": "dp=3:1"})", "s"); }, refuses("ratio in 'shares'"));
}

} // namespace
} // namespace autopar
