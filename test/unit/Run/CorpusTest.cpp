#include "Corpus.h"

#include "Dataset.h"
#include "FileLists.h"
#include "Tool.h"
#include "autopar/Runtime/Checkpoint.h"
#include "autopar/Support/Text.h"

#include <nlohmann/json.hpp>
#include <numeric>

namespace autopar::test {
namespace {

using testing::ElementsAre;
using Ids = std::vector<uint16_t>;

/// Runs makePickModel at the rate 0, so that a loss is the sum of 2^id over its batch.
class CorpusTest : public RunToolTest {
protected:
  void SetUp() override {
    RunToolTest::SetUp();
    for (int i = 0; i < 38; ++i)
      ids.push_back((i * i / 3 + i) % 5);
    writeFile(folder / "all", toBytes(ids));
    std::filesystem::create_directory(folder / "parts");
    // Windows straddle the files, of which one is empty.
    savePart("a.bin", 0, 5);
    savePart("b.bin", 5, 5);
    savePart("c.bin", 5, 6);
    savePart("d.bin", 6, 38);
    setShape(2, 2);
  }

  void savePart(const std::string &name, int begin, int end) {
    writeFile(folder / ("parts/" + name), toBytes(Ids(ids.begin() + begin, ids.begin() + end)));
  }

  /// At most 8 tokens fit.
  void setShape(int64_t rows, int64_t length) {
    proto::Executable model = makePickModel(1);
    model.mutable_inputs(0)->set_layout(printShape(Shape{rows, length}));
    proto::Program &program = *model.mutable_programs(0);
    program.mutable_rank_tables(0)->set_values(0, rows * length);
    program.mutable_inputs(0)->set_bytes(8 * rows * length);
    writeFile(folder / "model", serializeExecutable(model));
  }

  /// The losses of a run's steps.
  std::vector<int> train(const std::string &arguments) {
    std::vector<int> losses;
    log = run(start + "--format json " + arguments);
    for (std::string_view line : split(trim(log), '\n'))
      if (auto event = nlohmann::json::parse(line); event["event"] == "step")
        losses.push_back(event["outputs"]["loss"]);
    return losses;
  }

  int getLoss(int begin, int end) const {
    return std::accumulate(ids.begin() + begin, ids.begin() + end, 0,
                           [](int sum, uint16_t id) { return sum + (1 << id); });
  }

  Ids ids;
  std::string start = "model --weights weights --token-type u16 --lr 0 ", log;
};

TEST_F(CorpusTest, ReadsManyFilesAsIfTheyWereOne) {
  writeFile(folder / "parts/README.md", "not tokens");
  writeFile(folder / "parts/.hidden.bin", "no");
  for (std::string more : {"", " --feed ids=next --shuffle 3 --steps 20"}) {
    std::vector<int> expected = train("--tokens all" + more);
    for (const char *parts :
         {"parts", "'parts/*.bin'", "parts/*.bin", "parts/a.bin --tokens 'parts/[b-d].bin'"})
      EXPECT_EQ(train("--tokens " + std::string(parts) + more), expected) << parts;
  }
  EXPECT_THAT(train("--tokens parts/c.bin parts/a.bin"),
              ElementsAre(getLoss(5, 6) + getLoss(0, 3)));
  EXPECT_EQ(run(start + "--tokens all --eval-tokens parts/*.bin"),
            run(start + "--tokens all --eval-tokens all"));
  EXPECT_THAT(run(start + "--tokens parts --eval-tokens ./parts/d.bin"),
              HasSubstr("note: the held-out file './parts/d.bin' is also among those of --tokens"));
}

TEST_F(CorpusTest, SkipsEachFilesHeaderAndCountsMegatronsPairOnce) {
  std::vector<int32_t> header = {20240520, 1, 2};
  header.resize(256);
  writeFile(folder / "x1.bin", toBytes(header) + toBytes(Ids{1, 2}));
  writeFile(folder / "x2.npy", makeNpy("<u2", "(1,)", toBytes(Ids{3})));
  writeFile(folder / "x3.bin", toBytes(Ids{4, 5}));
  writeFile(folder / "x3.idx", std::string("MMIDIDX\0\0", 9) + toBytes<uint64_t>({1}) + '\10' +
                                   toBytes<uint64_t>({1, 2}) + toBytes<int32_t>({2}) +
                                   toBytes<int64_t>({0, 0, 1}));
  run::Corpus corpus(run::findTokenFiles({folder / "x*"}), std::nullopt);
  Ids read(corpus.getNumTokens());
  corpus.read(0, std::as_writable_bytes(std::span(read)));
  EXPECT_THAT(read, ElementsAre(1, 2, 3, 4, 5));

  writeFile(folder / "x2.npy", makeNpy("<i4", "(1,)", "abcd"));
  EXPECT_REFUSAL(run::Corpus(run::findTokenFiles({folder / "x*"}), std::nullopt),
                 "x2.npy: it holds i32, but '" + folder / "x1.bin" + "' holds u16");
}

TEST_F(CorpusTest, NamesWhatIsWrong) {
  EXPECT_THAT(run(start + "--tokens 'parts/*.npy'", 1),
              HasSubstr("--tokens: no file matches 'parts/*.npy'"));
  EXPECT_THAT(run(start + "--tokens all --eval-tokens .", 1),
              HasSubstr("--eval-tokens: the folder '.' has no .bin or .npy file"));
  EXPECT_THAT(run(start + "--tokens all absent", 1), HasSubstr("cannot read 'absent'"));
  EXPECT_THAT(run(start + "--tokens parts/b.bin parts/c.bin", 1),
              HasSubstr("parts/b.bin to parts/c.bin: it has 1 tokens"));
  EXPECT_THAT(run(start + "--tokens parts --log parts/c.bin", 1),
              HasSubstr("--log would overwrite the data 'parts/c.bin'"));
  writeFile(folder / "parts/b.bin", "odd");
  EXPECT_THAT(run(start + "--tokens parts", 1), HasSubstr("parts/b.bin: its 3 bytes"));
}

TEST_F(CorpusTest, KeepsNoFileOpen) {
  for (int i = 0; i < 2000; ++i)
    std::filesystem::create_hard_link(folder / "all", folder / ("n" + std::to_string(i) + ".bin"));
  Child child("ulimit -n 32 && " + getCommand(start + "--tokens . --shuffle 1 --log-every 99999"));
  EXPECT_EQ(child.finish(), 0);
  EXPECT_THAT(child.getOutput(), testing::StartsWith("step 19000 "));
}

TEST_F(CorpusTest, NoticesTwoFilesThatHaveChangedPlaces) {
  // The checksum's evenly spread blocks miss both of the small files.
  writeFile(folder / "large", "");
  std::filesystem::resize_file(folder / "large", 20'000'000 + 35'000);
  writeFile(folder / "tail", "");
  std::filesystem::resize_file(folder / "tail", 1000);
  writeFile(folder / "one", toBytes(Ids{1}));
  writeFile(folder / "two", toBytes(Ids{2}));
  train("--tokens large one two tail --checkpoints saved --steps 1");
  EXPECT_THAT(run(start + "--tokens large two one tail --checkpoints saved --steps 2", 1),
              HasSubstr("its data was 10018002 u16 tokens in 4 files with checksum"));
}

TEST_F(CorpusTest, KeepsItsPlaceUnderAnotherBatchSize) {
  for (std::string data : {"--tokens parts ", "--tokens parts --shuffle 5 "}) {
    std::filesystem::remove_all(folder / "saved");
    setShape(1, 2);
    std::vector<int> single = train(data + "--steps 40");
    train(data + "--checkpoints saved --steps 5");
    setShape(3, 2);
    // Without --steps, the run ends with the epoch's last full batch, also when it is restarted.
    std::vector<int> losses = train(data + "--checkpoints saved --steps 6");
    EXPECT_THAT(log, HasSubstr("the batch size was 1, and is now 3; the data goes on"));
    std::ranges::copy(train(data + "--checkpoints saved"), std::back_inserter(losses));
    EXPECT_EQ(losses.size(), (19U - 5) / 3);
    std::ranges::copy(train(data + "--checkpoints saved --steps 12"), std::back_inserter(losses));
    ASSERT_EQ(losses.size(), 7U);
    for (size_t i = 0; i < losses.size(); ++i)
      EXPECT_EQ(losses[i], single[5 + 3 * i] + single[6 + 3 * i] + single[7 + 3 * i]) << i;
  }
}

TEST_F(CorpusTest, KeepsItsPlaceUnderAnotherWindowLength) {
  std::string flags = "--tokens parts --checkpoints saved ";
  train(flags + "--steps 3");
  setShape(1, 7);
  EXPECT_THAT(train(flags + "--steps 4"), ElementsAre(getLoss(12, 19)));
  EXPECT_THAT(train(flags), ElementsAre(getLoss(19, 26), getLoss(26, 33)));
  EXPECT_THAT(train(flags + "--steps 7"), ElementsAre(getLoss(0, 7)));
  setShape(2, 3);
  EXPECT_THAT(train(flags + "--steps 8"), ElementsAre(getLoss(7, 13)));
}

TEST_F(CorpusTest, ChangesTheLengthOfShuffledWindowsOnlyBetweenEpochs) {
  std::string flags = "--tokens parts --shuffle 5 --checkpoints saved ";
  setShape(1, 8);
  train(flags + "--steps 4 --checkpoint-every 3");
  setShape(1, 5);
  EXPECT_THAT(run(start + flags + "--steps 5 --resume-from 0", 1),
              HasSubstr("it stopped inside a shuffled epoch of windows of 8 tokens"));
  std::vector<int> straight = train("--tokens parts --shuffle 5 --steps 14");
  EXPECT_EQ(train(flags + "--steps 11"), std::vector(straight.begin() + 7, straight.end()));
}

TEST_F(CorpusTest, ResumesWhereAnEarlierReleaseStopped) {
  // Release 0.1 writes this status after three steps on the file "all".
  auto saveOld = [&](const std::string &order) {
    Trainer trainer(std::make_shared<LoadedExecutable>(makePickModel(1), "model"), {},
                    PickWeights().list, UnknownWeights::Refuse);
    saveCheckpoint(trainer, folder / "saved",
                   {R"({"autopar_run": 1, "step": 3, "position": 6, "data": "19 samples in )"
                    R"(batches of 2 with checksum 411503803124450381", "order": ")" +
                    order + R"(", "rates": "--lr 0"})"});
  };
  std::string flags = "--tokens all --checkpoints saved ";
  std::vector<int> straight = train("--tokens all --shuffle 5");
  saveOld("--shuffle 5");
  EXPECT_EQ(train(flags + "--shuffle 5"), std::vector(straight.begin() + 3, straight.end()));
  EXPECT_THAT(log, testing::Not(HasSubstr("note")));
  saveOld("no --shuffle");
  EXPECT_THAT(train(flags + "--steps 4"), ElementsAre(getLoss(12, 16)));
  saveOld("no --shuffle");
  setShape(4, 2);
  EXPECT_THAT(train(flags + "--steps 4"), ElementsAre(getLoss(12, 20)));
  saveOld("no --shuffle");
  setShape(2, 3);
  EXPECT_THAT(run(start + flags, 1), HasSubstr("only with the same window length"));
}

TEST_F(CorpusTest, CutsTheRestOfAnEpochAnewForEveryInput) {
  run::DataOptions options{
      .tokens = {folder / "counted"},
      .tokenType = {{kDLUInt, 16, 1}},
      .feeds = {{"p", run::Feed::Positions}, {"x", run::Feed::Ids}, {"y", run::Feed::Next}}};
  std::iota(ids.begin(), ids.end(), 0);
  writeFile(folder / "counted", toBytes(ids));
  for (int64_t length = 1; length < 9; ++length) {
    std::vector<TensorSpec> inputs;
    for (const char *name : {"p", "x", "y"})
      inputs.push_back({.names = {name},
                        .role = proto::Tensor::BATCH,
                        .dtype = proto::I64,
                        .shape = {1, length}});
    run::Dataset data = run::openDataset(options, inputs);
    for (int64_t offset = 0; offset < 38; ++offset) {
      int64_t position = data.seek({2, offset});
      // The last window of the epoch is followed by the first of the next.
      for (int64_t token = offset, epoch = 2; epoch == 2; token += length, ++position) {
        if (token + length >= 38)
          token = 0, ++epoch;
        ASSERT_EQ(data.getPlace(position).epoch, epoch);
        ASSERT_EQ(data.getPlace(position).offset, token);
        std::span<const NamedTensor> batch = data.getBatch(position, {});
        ASSERT_EQ(*reinterpret_cast<const int64_t *>(getData(batch[0].tensor)), 0);
        ASSERT_EQ(*reinterpret_cast<const uint16_t *>(getData(batch[1].tensor)), token);
        ASSERT_EQ(*reinterpret_cast<const uint16_t *>(getData(batch[2].tensor)), token + 1);
      }
    }
    EXPECT_REFUSAL(data.seek({0, 38}), "outside the data");
  }
}

TEST(FileListsTest, TellsTheOperandFromAListsFiles) {
  auto spread = [](std::string_view line) {
    std::vector<std::string_view> words = split(line, ' ');
    return joinWith(run::spreadFileLists({words.begin(), words.end()},
                                         {{"--t", "PATH"}, {"--n", "N"}, {"--on", ""}}, {"--t"}),
                    " ");
  };
  EXPECT_EQ(spread("m --t a b c --n 1"), "m --t a --t b --t c --n 1");
  EXPECT_EQ(spread("--t=a b --on m"), "--t=a --t b --on m");
  EXPECT_EQ(spread("--t a m --n 1"), "--t a m --n 1");
  EXPECT_EQ(spread("--n 1 --t a b m"), "--n 1 --t a --t b m");
  EXPECT_EQ(spread("m --n 1 stray --t"), "m --n 1 stray --t");
}

} // namespace
} // namespace autopar::test
