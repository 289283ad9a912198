#include "autopar/Support/Text.h"

#include "Support.h"

namespace autopar {
namespace {

TEST(Text, SplitsAndTrims) {
  EXPECT_THAT(split(" a ,, b\r\n", ','), testing::ElementsAre("a", "", "b"));
  EXPECT_THAT(split("a,", ','), testing::ElementsAre("a", ""));
  EXPECT_THAT(split(" \t", ','), testing::IsEmpty());
}

TEST(Text, SuggestsTheNearestWord) {
  std::vector<std::string> words = {"seed", "mesh", "target"};
  EXPECT_EQ(suggest("mseh", words), "; did you mean 'mesh'?");
  EXPECT_EQ(suggest("TARGETS", words), "; did you mean 'target'?");
  EXPECT_EQ(suggest("mesh", {}), "");
}

TEST(Text, PatternsCrossDots) {
  EXPECT_TRUE(matchesPattern("*.c_fc.weight", "transformer.h.0.mlp.c_fc.weight"));
  EXPECT_TRUE(matchesPattern("h.[0-3].?", "h.2.q"));
  EXPECT_FALSE(matchesPattern("h.[!0-3].q", "h.2.q"));
  EXPECT_FALSE(matchesPattern("c_fc", "c_fc.weight"));
}

} // namespace
} // namespace autopar
