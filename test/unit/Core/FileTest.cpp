#include "autopar/Core/File.h"

#include "Support.h"

#include <cstdlib>
#include <filesystem>

namespace autopar {
namespace {

namespace fs = std::filesystem;

class File : public testing::Test {
protected:
  void SetUp() override { ASSERT_NE(mkdtemp(folder.data()), nullptr); }
  void TearDown() override { fs::remove_all(folder); }

  std::string folder = testing::TempDir() + "autopar-XXXXXX";
};

TEST_F(File, ReplacesTheContentsAndLeavesNothingElse) {
  std::string bytes(200'000, '\0');
  bytes.back() = 'z';
  writeFile(folder + "/a", "old");
  writeFile(folder + "/a", bytes);
  EXPECT_EQ(readFile(folder + "/a"), bytes);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST_F(File, WritesThroughALink) {
  writeFile(folder + "/a", "old");
  fs::create_symlink("a", folder + "/link");
  writeFile(folder + "/link", "new");
  EXPECT_EQ(readFile(folder + "/a"), "new");
}

TEST_F(File, NamesThePathAndTheReason) {
  EXPECT_THAT([&] { readFile(folder + "/none"); }, refuses("/none", "No such file"));
  EXPECT_THAT([&] { readFile(folder); }, refuses(folder, "Is a directory"));
  EXPECT_THAT([&] { writeFile(folder + "/none/a", ""); }, refuses("/none/a'", "No such file"));
  EXPECT_THAT([&] { writeFile(folder, ""); }, refuses(folder, "Is a directory"));
}

} // namespace
} // namespace autopar
