#include "autopar/Core/Executable.h"

#include "Support.h"

namespace autopar {
namespace {

std::string getBytes() {
  proto::Executable executable;
  executable.set_mesh("dp=2");
  executable.add_programs()->set_state_bytes(64);
  return serializeExecutable(executable);
}

TEST(Executable, RoundTrips) {
  proto::Executable executable = parseExecutable(getBytes(), "model");
  EXPECT_EQ(executable.mesh(), "dp=2");
  EXPECT_EQ(serializeExecutable(executable), getBytes());
}

TEST(Executable, RefusesEveryTruncation) {
  std::string bytes = getBytes();
  EXPECT_THAT([] { parseExecutable("", "model"); }, refuses("'model'", "empty"));
  for (size_t size = 1; size < bytes.size(); ++size)
    EXPECT_THAT([&] { parseExecutable(bytes.substr(0, size), "model"); },
                refuses("'model'", "truncated"))
        << size;
}

TEST(Executable, RefusesEveryFlippedBit) {
  for (size_t bit = 0; bit < 8 * getBytes().size(); ++bit) {
    std::string bytes = getBytes();
    bytes[bit / 8] = static_cast<char>(bytes[bit / 8] ^ (1 << bit % 8));
    EXPECT_THAT([&] { parseExecutable(bytes, "model"); }, refuses("'model'")) << bit;
  }
}

TEST(Executable, RefusesOtherFilesAndNewerFormats) {
  EXPECT_THAT([] { parseExecutable("module {}", "model"); }, refuses("not an autopar executable"));
  proto::ExecutableFile file;
  ASSERT_TRUE(file.ParseFromString(getBytes()));
  file.set_format_version(99);
  EXPECT_THAT([&] { parseExecutable(file.SerializeAsString(), "model"); },
              refuses("version 99", "newer"));
}

TEST(Executable, DescribesElementTypes) {
  EXPECT_EQ(getName(proto::BF16), "bf16");
  EXPECT_EQ(getByteWidth(proto::BF16), 2);
  EXPECT_EQ(getByteWidth(proto::BOOL), 1);
  EXPECT_THAT([] { getByteWidth(proto::DTYPE_UNSPECIFIED); }, refuses("element type"));
}

} // namespace
} // namespace autopar
