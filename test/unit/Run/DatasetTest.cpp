#include "Dataset.h"

#include "Files.h"
#include "TestSupport.h"
#include "autopar/Core/File.h"

#include <cstring>
#include <numeric>

namespace autopar::test {
namespace {

using run::Dataset;
using run::Feed;
using testing::ElementsAre;

TensorSpec makeInput(const std::string &name, const Shape &shape, proto::DType dtype = proto::I64) {
  return {.names = {name}, .role = proto::Tensor::BATCH, .dtype = dtype, .shape = shape};
}

template <typename T>
std::vector<T> get(std::span<const NamedTensor> batch, std::string_view name) {
  const DLTensor &tensor = std::ranges::find(batch, name, &NamedTensor::name)->tensor;
  EXPECT_EQ(tensor.dtype.bits, 8 * sizeof(T));
  std::vector<T> values(Shard::full(getShape(tensor)).getNumElements());
  std::memcpy(values.data(), getData(tensor), values.size() * sizeof(T));
  return values;
}

class DatasetTest : public testing::Test {
protected:
  /// Tokens 0, 1, 2 and so on.
  void saveTokens(size_t count) {
    std::vector<uint16_t> ids(count);
    std::iota(ids.begin(), ids.end(), 0);
    writeFile(folder / "tokens", toBytes(ids));
    options.tokens = {folder / "tokens"};
    options.tokenType = {kDLUInt, 16, 1};
  }
  Dataset open() const { return run::openDataset(options, inputs); }

  TemporaryFolder folder;
  run::DataOptions options;
  std::vector<TensorSpec> inputs = {makeInput("x", {2, 3}), makeInput("y", {2, 3})};
};

TEST_F(DatasetTest, CutsWindowsWithEqualOrShiftedLabels) {
  saveTokens(12);
  options.feeds = {{"x", Feed::Ids}, {"y", Feed::Ids}};
  Dataset equal = open();
  EXPECT_EQ(equal.getNumSamples(), 4);
  EXPECT_THAT(get<uint16_t>(equal.getBatch(2, {}), "y"), ElementsAre(6, 7, 8, 9, 10, 11));

  // The fourth window has no last label, so the second batch ends in the next epoch.
  options.feeds["y"] = Feed::Next;
  Dataset shifted = open();
  EXPECT_THAT(get<uint16_t>(shifted.getBatch(2, {}), "x"), ElementsAre(6, 7, 8, 0, 1, 2));
  EXPECT_THAT(get<uint16_t>(shifted.getBatch(2, {}), "y"), ElementsAre(7, 8, 9, 1, 2, 3));
}

TEST_F(DatasetTest, SkipsTheHeaderOfLlmC) {
  inputs.resize(1);
  options.tokens = {folder / "tokens.bin"};
  auto save = [&](std::vector<int32_t> header, const std::string &tokens) {
    header.resize(256);
    writeFile(options.tokens[0], toBytes(header) + tokens);
  };
  std::string narrow = toBytes<uint16_t>({1, 2, 3, 4, 5, 50256});
  save({20240520, 1, 6}, narrow);
  EXPECT_THAT(get<uint16_t>(open().getBatch(0, {}), "x"), ElementsAre(1, 2, 3, 4, 5, 50256));
  save({20240801, 7, 6}, toBytes<uint32_t>({1, 2, 3, 4, 5, 128000}));
  EXPECT_THAT(get<uint32_t>(open().getBatch(0, {}), "x"), ElementsAre(1, 2, 3, 4, 5, 128000));
  options.tokenType = {kDLUInt, 16, 1};
  EXPECT_REFUSAL(open(), "it holds u32, but --token-type is u16");
  save({20240520, 1, 7}, narrow);
  EXPECT_REFUSAL(open(), "announces 7 u16 tokens");
  save({20240520, 2, 6}, narrow);
  EXPECT_REFUSAL(open(), "has version 2");
  save({20240522, 1, 6}, narrow);
  EXPECT_REFUSAL(open(), "multiple-choice");
}

TEST_F(DatasetTest, TakesTheTypeFromMegatronsIndex) {
  inputs.resize(1);
  // Two sequences of i32 in one document.
  std::string index = std::string("MMIDIDX\0\0", 9) + toBytes<uint64_t>({1}) + '\4' +
                      toBytes<uint64_t>({2, 2}) + toBytes<int32_t>({2, 4}) +
                      toBytes<int64_t>({0, 8, 0, 2});
  writeFile(folder / "text.idx", index);
  writeFile(folder / "text.bin", toBytes<int32_t>({1, 2, 3, 4, 5, 70000}));
  for (const char *name : {"text", "text.idx", "text.bin"}) {
    options.tokens = {folder / name};
    EXPECT_THAT(get<int32_t>(open().getBatch(0, {}), "x"), ElementsAre(1, 2, 3, 4, 5, 70000));
    EXPECT_THAT(run::listDataFiles(options), ElementsAre(folder / "text.bin", folder / "text.idx"));
  }
  for (size_t size = 9; size < 58; ++size) {
    writeFile(folder / "text.idx", index.substr(0, size));
    EXPECT_REFUSAL(open(), "text.idx: it is truncated");
  }
  writeFile(folder / "text.idx", index);
  options.tokenType = {kDLUInt, 16, 1};
  EXPECT_REFUSAL(open(), "text.idx: it holds i32, but --token-type is u16");
  writeFile(folder / "text.bin", toBytes<uint16_t>({1, 2, 3, 4, 5, 6}));
  EXPECT_REFUSAL(open(), "take 24 bytes, but the .bin file has 12");
  writeFile(folder / "text.idx", "another tool's");
  EXPECT_THAT(get<uint16_t>(open().getBatch(0, {}), "x"), ElementsAre(1, 2, 3, 4, 5, 6));
}

TEST_F(DatasetTest, MakesMasksAndPositions) {
  saveTokens(4);
  inputs = {makeInput("x", {2, 2}),
            makeInput("p", {2, 2}),
            makeInput("z", {2, 2}),
            makeInput("i", {2, 2}, proto::I32),
            makeInput("f", {2, 2}, proto::F32),
            makeInput("b", {2, 2}, proto::BOOL)};
  options.feeds = {{"x", Feed::Ids},  {"p", Feed::Positions}, {"z", Feed::Zeros},
                   {"i", Feed::Ones}, {"f", Feed::Ones},      {"b", Feed::Ones}};
  Dataset data = open();
  std::span<const NamedTensor> batch = data.getBatch(0, {});
  EXPECT_THAT(get<int64_t>(batch, "p"), ElementsAre(0, 1, 0, 1));
  EXPECT_THAT(get<int64_t>(batch, "z"), ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(get<int32_t>(batch, "i"), ElementsAre(1, 1, 1, 1));
  EXPECT_THAT(get<float>(batch, "f"), ElementsAre(1, 1, 1, 1));
  EXPECT_THAT(get<uint8_t>(batch, "b"), ElementsAre(1, 1, 1, 1));
}

TEST_F(DatasetTest, RefusesTokensThatDoNotFit) {
  saveTokens(6);
  EXPECT_REFUSAL(open(), "--feed does not say what input 'x' gets");
  options.feeds = {{"x", Feed::Ids}, {"yy", Feed::Next}};
  EXPECT_REFUSAL(open(), "--feed: the program has no input 'yy'; did you mean 'y'?");
  options.feeds = {{"x", Feed::Ones}, {"y", Feed::Ones}};
  EXPECT_REFUSAL(open(), "gives no input the tokens");
  options.feeds = {{"x", Feed::Ids}, {"y", Feed::Next}};
  EXPECT_REFUSAL(open(), "it has 6 tokens, but one batch takes 7");
  writeFile(options.tokens[0], "");
  EXPECT_REFUSAL(open(), "it has 0 tokens");
  writeFile(options.tokens[0], "abc");
  EXPECT_REFUSAL(open(), "tokens: its 3 bytes are not a whole number of u16 tokens");
  writeFile(options.tokens[0], makeNpy("<i4", "(1,)", "abcd"));
  EXPECT_REFUSAL(open(), "it holds i32, but --token-type is u16");
  writeFile(options.tokens[0], makeNpy("<f4", "(1,)", "abcd"));
  EXPECT_REFUSAL(open(), "tokens are integers in one dimension");
  saveTokens(7);
  inputs[1].dtype = proto::F32;
  EXPECT_REFUSAL(open(), "tokens: input 'y' has dtype u16");
  options.tokenType.reset();
  EXPECT_REFUSAL(open(), "--token-type must give its type");
  inputs[1].shape = {2};
  EXPECT_REFUSAL(open(), "--tokens needs all inputs in one shape");
  inputs[1].shape = {};
  EXPECT_REFUSAL(open(), "every input needs one row for each sample");
}

TEST_F(DatasetTest, ShufflesWholeSamplesOnceAnEpoch) {
  inputs = {makeInput("x", {3, 2}, proto::F32), makeInput("y", {3})};
  saveTensors(folder / "x", {{"x", makeFloats({4, 2}, {0, 0, 1, -1, 2, -2, 3, -3}).getTensor()}});
  writeFile(folder / "y.npy", makeNpy("<i8", "(4,)", toBytes<int64_t>({0, 1, 2, 3})));
  options.samples = {folder / "y.npy", folder / "x"};
  Dataset data = open();
  std::vector<int64_t> stream;
  for (int64_t position = 0; position < 24; position += 3) {
    std::span<const NamedTensor> batch = data.getBatch(position, 1);
    std::vector<int64_t> labels = get<int64_t>(batch, "y");
    for (size_t row = 0; row < 3; ++row)
      EXPECT_EQ(get<float>(batch, "x")[2 * row + 1], static_cast<float>(-labels[row]));
    stream.insert(stream.end(), labels.begin(), labels.end());
  }
  std::set<std::vector<int64_t>> orders;
  for (auto epoch = stream.begin(); epoch != stream.end(); epoch += 4) {
    orders.emplace(epoch, epoch + 4);
    EXPECT_THAT(std::vector(epoch, epoch + 4), testing::UnorderedElementsAre(0, 1, 2, 3));
  }
  EXPECT_GT(orders.size(), 1U);
  EXPECT_THAT(get<int64_t>(open().getBatch(9, 1), "y"),
              ElementsAre(stream[9], stream[10], stream[11]));
}

TEST_F(DatasetTest, RefusesSamplesThatDoNotFit) {
  std::string two = folder / "two.npy", three = folder / "three.npy", one = folder / "one.npy";
  writeFile(one, makeNpy("|u1", "(1, 3)", "abc"));
  writeFile(two, makeNpy("|u1", "(2, 3)", "abcdef"));
  writeFile(three, makeNpy("|u1", "(3, 3)", "abcdefghi"));
  for (const auto &test : std::vector<std::pair<std::vector<std::string>, std::string>>{
           {{"x=" + two}, "input 'y' is not in"},
           {{two}, "two.npy: the program has no input 'two'"},
           {{"x=" + two, "x=" + two}, "input 'x' is given twice"},
           {{"x=" + two, "y=" + three}, "input 'y' has 3 samples, but 'x' has 2"},
           {{"x=" + one}, "has 1 samples, but a batch takes 2"},
           {{folder / "absent.npy"}, "absent.npy': No such file"},
       }) {
    options.samples = test.first;
    EXPECT_REFUSAL(open(), test.second);
  }
}

TEST_F(DatasetTest, DescribesSamplesWithoutTheBatchSize) {
  saveTensors(folder / "x", {{"x", makeIntegers({4}, {1, 2, 3, 4}).getTensor()}});
  options.samples = {folder / "x"};
  inputs = {makeInput("x", {2})};
  std::string old = open().describeAsInVersion1(2);
  for (int64_t size : {1, 2, 3}) {
    inputs = {makeInput("x", {size})};
    EXPECT_EQ(open().describe(), "4 samples with checksum 15399463693140966287");
    EXPECT_EQ(open().describeAsInVersion1(2), old);
  }
}

TEST_F(DatasetTest, DescribesItsContentsAndNotItsPath) {
  saveTokens(100'000);
  options.feeds = {{"x", Feed::Ids}, {"y", Feed::Next}};
  std::string original = open().describe(), bytes = readFile(options.tokens[0]);
  // Checkpoints hold these words, so other ones would refuse to resume every saved run.
  EXPECT_EQ(original,
            "100000 u16 tokens with checksum 18102347409836654719 for --feed x=ids,y=next");
  EXPECT_EQ(open().describeAsInVersion1(2),
            "33333 samples in batches of 2 with checksum 7921313910133439348");
  options.tokens = {folder / "moved"};
  writeFile(options.tokens[0], bytes);
  EXPECT_EQ(open().describe(), original);
  options.feeds["y"] = Feed::Ids;
  EXPECT_NE(open().describe(), original);
  options.feeds["y"] = Feed::Next;
  ++bytes[150'000];
  writeFile(options.tokens[0], bytes);
  EXPECT_NE(open().describe(), original);
}

} // namespace
} // namespace autopar::test
