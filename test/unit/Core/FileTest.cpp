#include "autopar/Core/File.h"

#include "Support.h"
#include "autopar/Support/Paths.h"

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <sys/wait.h>
#include <unistd.h>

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

TEST_F(File, WritesThroughALinkToNothing) {
  fs::create_symlink("a", folder + "/link");
  writeFile(folder + "/link", "new");
  EXPECT_EQ(readFile(folder + "/a"), "new");
}

TEST_F(File, KeepsTheModeAndNeverShowsAPrivateFile) {
  std::string path = folder + "/a";
  writeFile(path, "old");
  for (int bits : {0600, 0755, 0440, 0666}) {
    auto mode = static_cast<fs::perms>(bits);
    fs::permissions(path, mode);
    streamFile(path, [&](const Append &) {
      for (const fs::directory_entry &entry : fs::directory_iterator(folder))
        EXPECT_EQ(entry.status().permissions() & ~(mode | fs::perms::owner_all), fs::perms::none);
    });
    EXPECT_EQ(fs::status(path).permissions(), mode);
  }
}

TEST_F(File, RemovesAKilledWritersDraftAndNoLiveOnes) {
  pid_t child = fork();
  if (child == 0)
    streamFile(folder + "/killed", [](const Append &) { raise(SIGKILL); });
  ASSERT_EQ(waitpid(child, nullptr, 0), child);
  ASSERT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
  streamFile(folder + "/a", [&](const Append &append) {
    append("outer");
    writeFile(folder + "/a", "inner");
  });
  EXPECT_EQ(readFile(folder + "/a"), "outer");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST_F(File, FindsOneFileUnderTwoNames) {
  writeFile(folder + "/a", "old");
  fs::create_symlink("a", folder + "/soft");
  fs::create_hard_link(folder + "/a", folder + "/hard");
  fs::create_directory_symlink(".", folder + "/here");
  fs::create_symlink("here/new", folder + "/dangling");
  for (const char *name : {"/a", "//./a", "/soft", "/hard", "/here/here/soft"})
    EXPECT_THAT(
        [&] { requireSeparateOutputs({{"the data", folder + "/a"}}, {{"-o", folder + name}}); },
        refuses(name, "-o would overwrite the data"));
  for (const char *name : {"/new", "/here/new", "/dangling"})
    EXPECT_THAT(
        [&] { requireSeparateOutputs({}, {{"-o", folder + "/new"}, {"--log", folder + name}}); },
        refuses(name, "by -o and by --log"));
  EXPECT_NO_THROW(requireSeparateOutputs(
      {{"a", folder + "/a"}, {"b", folder + "/soft"}, {"none", ""}},
      {{"c", folder + "/new"}, {"d", "/dev/null"}, {"e", "/dev/null"}, {"none", ""}}));
}

TEST_F(File, NamesThePathAndTheReason) {
  EXPECT_THAT([&] { readFile(folder + "/none"); }, refuses("/none", "No such file"));
  EXPECT_THAT([&] { readFile(folder); }, refuses(folder, "Is a directory"));
  EXPECT_THAT([&] { writeFile(folder + "/none/a", ""); }, refuses("/none/a'", "No such file"));
  EXPECT_THAT([&] { writeFile(folder, ""); }, refuses(folder, "Is a directory"));
}

} // namespace
} // namespace autopar
