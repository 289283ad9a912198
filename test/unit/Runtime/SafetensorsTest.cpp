#include "autopar/IO/Safetensors.h"

#include "TestSupport.h"
#include "autopar/Core/File.h"

namespace autopar::test {
namespace {

class SafetensorsTest : public testing::Test {
protected:
  void write(const std::string &header, const std::string &data) {
    uint64_t size = header.size();
    writeFile(path, std::string(reinterpret_cast<char *>(&size), sizeof(size)) + header + data);
  }

  TemporaryFolder folder;
  std::string path = folder / "model.safetensors";
};

TEST_F(SafetensorsTest, ReadsWhatItWrites) {
  Array<uint8_t> flags{{boolTypeCode, 8, 1}, {3}, {1, 0, 1}};
  Array<float> matrix = makeFloats({2, 2}, {1, 2, 3, 4});
  Array<float> none = makeFloats({0, 2}, {});
  Array<int64_t> scalar = makeIntegers({}, {-5});
  std::vector<NamedTensor> tensors = {{"a", flags.getTensor()},
                                      {"b \"quoted\"", matrix.getTensor()},
                                      {"c", none.getTensor()},
                                      {"d", scalar.getTensor()}};
  saveTensors(path, tensors);
  SafetensorsFile file(path);
  ASSERT_EQ(file.getTensors().size(), tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto &[name, actual] = file.getTensors()[i];
    const DLTensor &expected = tensors[i].tensor;
    int64_t width = expected.dtype.bits / 8;
    EXPECT_STREQ(name, tensors[i].name);
    EXPECT_EQ(getName(actual.dtype), getName(expected.dtype));
    EXPECT_EQ(printShape(getShape(actual)), printShape(getShape(expected)));
    EXPECT_EQ(reinterpret_cast<uintptr_t>(actual.data) % width, 0U);
    int64_t bytes = Shard::full(getShape(expected)).getNumElements() * width;
    EXPECT_TRUE(std::equal(getData(expected), getData(expected) + bytes, getData(actual)));
  }
}

TEST_F(SafetensorsTest, ConvertsUnalignedData) {
  write(R"({"__metadata__":{"a":"b"},"w":{"dtype":"BF16","shape":[2],"data_offsets":[0,4]}} )",
        "\x80\x3f\x40\xc0");
  SafetensorsFile file(path);
  std::array<float, 2> values{};
  extractShard(file.getTensors()[0].tensor, Shard::full(Shape{2}), proto::F32,
               reinterpret_cast<std::byte *>(values.data()));
  EXPECT_THAT(values, testing::ElementsAre(1, -3));
}

TEST_F(SafetensorsTest, RefusesEveryTruncation) {
  saveTensors(path, PickWeights().list);
  std::string bytes = readFile(path);
  for (size_t size = bytes.size(); size-- > 0;) {
    std::filesystem::resize_file(path, size);
    EXPECT_REFUSAL(SafetensorsFile{path}, path + ": not a valid safetensors file: it is truncated");
  }
}

TEST_F(SafetensorsTest, RefusesMalformedHeaders) {
  auto describe = [](const std::string &dtype, const std::string &shape, const std::string &range) {
    return R"({"dtype":)" + dtype + R"(,"shape":)" + shape + R"(,"data_offsets":)" + range + "}";
  };
  std::string good = describe(R"("F32")", "[2]", "[0,8]");
  std::vector<std::pair<std::string, std::string>> cases = {
      {"[", "not a JSON object"},
      {std::string(100000, '[') + std::string(100000, ']'), "has no dtype"},
      {describe("4", "[2]", "[0,8]"), "has no dtype"},
      {describe(R"("F31")", "[2]", "[0,8]"), "unknown dtype 'F31'"},
      {describe(R"("F32")", "[-2]", "[0,8]"), "shape"},
      {describe(R"("F32")", "[2.0]", "[0,8]"), "shape"},
      {describe(R"("F32")", "[4611686018427387906]", "[0,8]"), "too large"},
      {describe(R"("F32")", "[3]", "[0,8]"), "do not match"},
      {describe(R"("F32")", "[2]", "[8]"), "do not match"},
      {describe(R"("F32")", "[2]", "[8,0]"), "do not match"},
      {describe(R"("F32")", "[2]", "[18446744073709551608,0]"), "data_offsets"},
      {describe(R"("F32")", "[2]", "[4,12]"), "truncated"},
      {describe(R"("F32")", "[1]", "[4,8]"), "gap"},
      {describe(R"("F32")", "[1]", "[0,4]"), "after its last tensor"},
      {good + R"(,"v":)" + good, "overlap"},
  };
  for (const auto &[entry, expectedError] : cases) {
    write(R"({"w":)" + entry + "}", "12345678");
    EXPECT_REFUSAL(SafetensorsFile{path}, expectedError);
  }
}

TEST_F(SafetensorsTest, NamesAFileThatItCannotUse) {
  EXPECT_REFUSAL(SafetensorsFile{path}, path + "': No such file");
  EXPECT_REFUSAL(SafetensorsFile{folder / ""}, "not a regular file");
  EXPECT_REFUSAL(saveTensors(folder / "absent/out", {}), "absent/out");
}

} // namespace
} // namespace autopar::test
