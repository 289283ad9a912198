#include "autopar/Runtime/Checkpoint.h"

#include "Runtime/Checkpoint/Folder.h"
#include "Runtime/Checkpoint/Manifest.h"
#include "TestSupport.h"
#include "autopar/Core/File.h"

#include <csignal>
#include <cstring>
#include <fstream>
#include <iomanip>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

namespace autopar::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

/// makePickModel's trainer.
class Job {
public:
  explicit Job(int numRanks, int numSteps = 0)
      : trainer(std::make_shared<LoadedExecutable>(makePickModel(numRanks), "model"), {},
                PickWeights().list, UnknownWeights::Refuse) {
    Array<int64_t> ids = makeIntegers({4}, {0, 4, 4, 2});
    Outputs outputs;
    for (int i = 0; i < numSteps; ++i)
      trainer.step({{{"ids", ids.getTensor()}}}, std::nullopt, outputs);
  }

  std::string getState() {
    std::string bytes;
    trainer.withRanks([&](LocalRanks &ranks) {
      for (int i = 0; i < std::ssize(ranks.getExecutable().getState()); ++i) {
        std::string part(64, '\0');
        ranks.gatherState(i, reinterpret_cast<std::byte *>(part.data()));
        bytes += part;
      }
    });
    return bytes;
  }

  Trainer trainer;
};

class CheckpointTest : public testing::Test {
protected:
  void save(int numSteps, int keepLast = 0) {
    Job job(2, numSteps);
    saveCheckpoint(job.trainer, folder, {std::to_string(numSteps), keepLast});
  }

  std::vector<std::string> list() const {
    std::vector<std::string> names;
    for (const fs::directory_entry &entry : fs::directory_iterator(folder))
      names.push_back(entry.path().filename());
    std::ranges::sort(names);
    return names;
  }

  /// Replaces text in checkpoint 0's manifest, and mends the manifest's checksum.
  void forge(const std::string &old, const std::string &replacement) {
    std::string text = readFile(folder + "/0/manifest.json");
    ASSERT_NE(text.find(old), std::string::npos) << old;
    text.replace(text.find(old), old.size(), replacement);
    text.resize(text.rfind(" \"xxh3\""));
    std::ostringstream seal;
    seal << R"( "xxh3": ")" << std::hex << std::setw(16) << std::setfill('0')
         << checkpoint::hashBytes(text.data(), text.size()) << "\"\n}\n";
    writeFile(folder + "/0/manifest.json", text + seal.str());
  }

  void expectRefusal(const std::string &message) {
    Job job(3);
    EXPECT_REFUSAL(loadCheckpoint(job.trainer, folder, {}), message);
    EXPECT_EQ(job.getState(), Job(3).getState());
  }

  TemporaryFolder root;
  std::string folder = root / "run";
};

TEST_F(CheckpointTest, ResumesOnUnevenAndEmptyShards) {
  for (int from : {1, 2, 6}) {
    Job saved(from, from);
    int64_t number = saveCheckpoint(saved.trainer, folder, {R"({"row": 7})"});
    for (int to : {1, 3, 5}) {
      Job job(to);
      LoadedCheckpoint loaded =
          loadCheckpoint(job.trainer, folder, {}).value_or(LoadedCheckpoint{-1});
      EXPECT_EQ(loaded.number, number);
      EXPECT_EQ(loaded.status, R"({"row": 7})");
      EXPECT_EQ(job.getState(), saved.getState());
    }
  }
}

TEST_F(CheckpointTest, PrunesOnlyCheckpoints) {
  for (const char *name : {"0", "007", "-1", "3x"})
    fs::create_directories(folder + "/" + name);
  for (int steps : {1, 2, 3})
    save(steps, 2);
  EXPECT_THAT(list(), ElementsAre("-1", "0", "007", "2", "3", "3x"));
}

TEST_F(CheckpointTest, RefusesBadOptionsAndASecondSaver) {
  Job job(2);
  EXPECT_REFUSAL(saveCheckpoint(job.trainer, folder, {"{"}), "status is not JSON");
  EXPECT_REFUSAL(saveCheckpoint(job.trainer, folder, {"", -1}), "keep the last -1");
  EXPECT_FALSE(loadCheckpoint(job.trainer, folder, {.ignoreEmpty = true}));
  checkpoint::Draft other(folder);
  EXPECT_REFUSAL(save(0), "another save");
  EXPECT_THAT(list(), ElementsAre(other.getName()));
}

TEST_F(CheckpointTest, DoesNotTakeAUrlForAFolder) {
  Job job(2);
  for (const char *url : {"s3://bucket/run", "gs:/bucket"}) {
    EXPECT_REFUSAL(saveCheckpoint(job.trainer, url, {}), "looks like a URL");
    EXPECT_REFUSAL(loadCheckpoint(job.trainer, url, {.ignoreEmpty = true}), "looks like a URL");
  }
  EXPECT_EQ(saveCheckpoint(job.trainer, root / "at:/12:00", {}), 0);
}

TEST_F(CheckpointTest, StagesIntoAnEmptyFolderOnly) {
  Job job(2, 1), resumed(3);
  std::string stage = folder + "/4";
  EXPECT_REFUSAL(stageCheckpoint(job.trainer, stage, ""), "is not an empty folder");
  fs::create_directories(stage);
  EXPECT_THAT(listNeededFiles(resumed.trainer, stage), ElementsAre());
  stageCheckpoint(job.trainer, stage, "");
  EXPECT_REFUSAL(stageCheckpoint(job.trainer, stage, ""), "is not an empty folder");
  EXPECT_THAT(listNeededFiles(resumed.trainer, stage),
              ElementsAre("rank-0.safetensors", "rank-1.safetensors"));
  loadCheckpoint(resumed.trainer, folder, {});
  EXPECT_EQ(resumed.getState(), job.getState());
}

TEST_F(CheckpointTest, NoFlippedBitGetsIntoTheState) {
  save(1);
  save(2);
  Job job(3);
  std::string saved = Job(2, 2).getState();
  for (const char *name : {"manifest.json", "rank-0.safetensors", "rank-1.safetensors"}) {
    std::string path = folder + "/1/" + name, bytes = readFile(path);
    size_t headerEnd = 0;
    if (path.ends_with(".safetensors")) {
      std::memcpy(&headerEnd, bytes.data(), sizeof(headerEnd));
      headerEnd += sizeof(headerEnd);
    }
    for (size_t i = 0; i < bytes.size(); ++i) {
      loadCheckpoint(job.trainer, folder, {.number = 0});
      std::string before = job.getState();
      std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
      file.seekp(static_cast<int>(i)).put(static_cast<char>(bytes[i] ^ 1 << i % 8)).flush();
      try {
        // Only the safetensors header's metadata and padding are free to change.
        loadCheckpoint(job.trainer, folder, {});
        ASSERT_LT(i, headerEnd) << name;
        ASSERT_EQ(job.getState(), saved);
      } catch (const Error &error) {
        ASSERT_THAT(error.what(),
                    testing::ContainsRegex("/1/" + std::string(name) + ".*load number 0"));
        ASSERT_EQ(job.getState(), before);
      }
      file.seekp(static_cast<int>(i)).put(bytes[i]).flush();
    }
  }
}

TEST_F(CheckpointTest, RefusesForgedManifests) {
  const std::vector<std::array<std::string, 3>> forgeries = {
      {R"("version": 2)", R"("version": 3)", "format version 3"},
      {R"("rank-0.safetensors": )", R"("../outside": )", "not the plain name"},
      {R"("rank-0.safetensors": )", R"("/outside": )", "not the plain name"},
      {R"("rank-0.safetensors": )", R"("rank-0.safetensors": 1)", "but the manifest says"},
      {R"("file": "rank-0)", R"("file": "../rank-0)", "not among the files"},
      {R"("shape": [5])", R"("shape": [4611686018427387904])", "too large"},
      {R"("shape": [5])", R"("shape": [1000000000000])", "do not cover"},
      {R"("shape": [5])", R"("shape": [-5])", "not a whole number"},
      {R"("shape": [5])", R"("shape": 5)", "malformed"},
      {"[[[0,5]]]", "[[[1,6]]]", "inside the tensor"},
      {"[[[0,5]]]", "[[[0,3],[2,4]]]", "ascending"},
      {"[[[0,5]]]", "[]", "number of dimensions"},
      {"[[2,3]]", "[[1,2]]", "overlap"},
      {R"("key": "embed#0")", R"("key": "absent")", "is missing"},
      {R"("dtype": "f32")", R"("dtype": "f31")", "'f31' is unknown"},
      {R"(["table"])", R"(["embed"])", "two tensors"},
      {R"(["table"])", "[]", "no name"},
      {R"(["table"])", R"(["table"], "slot": "mean", "owner": "embed")", "'mean' is unknown"},
      {R"(["table"])", R"(["table"], "slot": "held", "owner": "embed")", "does not fit its role"},
      {R"(["steps"])", R"(["steps"], "slot": "step")", "malformed"},
      {R"("merge_steps": 1)", R"("merge_steps": 0)", "merge_steps"},
  };
  for (const auto &[old, replacement, message] : forgeries) {
    SCOPED_TRACE(replacement);
    fs::remove_all(folder);
    save(1);
    forge(old, replacement);
    expectRefusal(message);
  }
}

TEST_F(CheckpointTest, ReadsOnlyRegularFiles) {
  save(1);
  for (const char *name : {"manifest.json", "rank-1.safetensors"}) {
    std::string path = folder + "/0/" + name;
    fs::rename(path, root / "outside");
    expectRefusal(name + std::string("': No such file"));
    fs::create_symlink(root / "outside", path);
    expectRefusal("symbolic link; there is no earlier checkpoint");
    fs::remove(path);
    ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
    expectRefusal("not a regular file");
    fs::rename(root / "outside", path);
  }
}

TEST_F(CheckpointTest, AFullDiskLosesNothing) {
  save(1);
  Job job(2, 2);
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  auto *handler = std::signal(SIGXFSZ, SIG_IGN);
  // The last limit lets the shards through and stops the manifest.
  for (rlim_t bytes : {0UL, 100UL, fs::file_size(folder + "/0/manifest.json") - 1}) {
    rlimit tight = {bytes, usual.rlim_max};
    std::string message;
    setrlimit(RLIMIT_FSIZE, &tight);
    try {
      saveCheckpoint(job.trainer, folder, {"2", 1});
    } catch (const Error &error) {
      message = error.what();
    }
    setrlimit(RLIMIT_FSIZE, &usual);
    EXPECT_THAT(message, testing::HasSubstr("File too large"));
    EXPECT_THAT(list(), ElementsAre("0"));
  }
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(saveCheckpoint(job.trainer, folder, {}), 1);
  loadCheckpoint(job.trainer, folder, {.number = 0});
  EXPECT_EQ(job.getState(), Job(2, 1).getState());
}

enum class Fate : uint8_t { Killed, Finished, Untraceable };

/// Saves in a child, and kills that when its main thread has entered or left `stops` system calls.
Fate killSave(const std::string &folder, int stops) {
  pid_t child = fork();
  if (child == 0) {
    Job job(1, 2);
    if (ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) == 0 && raise(SIGSTOP) == 0)
      saveCheckpoint(job.trainer, folder, {"2", 1});
    _exit(0);
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child || !WIFSTOPPED(status))
    return Fate::Untraceable;
  for (int i = 0; i < stops; ++i) {
    ptrace(PTRACE_SYSCALL, child, nullptr, nullptr);
    waitpid(child, &status, 0);
    if (!WIFSTOPPED(status))
      return Fate::Finished;
  }
  kill(child, SIGKILL);
  waitpid(child, &status, 0);
  return Fate::Killed;
}

TEST_F(CheckpointTest, AKillAtAnySystemCallLeavesAWholeCheckpoint) {
  std::map<std::string, int> outcomes;
  for (int stops = 0;; stops += 2) {
    fs::remove_all(folder);
    save(1);
    Fate fate = killSave(folder, stops);
    if (fate == Fate::Untraceable)
      GTEST_SKIP() << "this system does not let a process trace its child";
    Job job(2);
    for (int64_t number : checkpoint::listCheckpoints(folder)) {
      loadCheckpoint(job.trainer, folder, {number});
      ASSERT_EQ(job.getState(), Job(2, static_cast<int>(number) + 1).getState()) << stops;
    }
    ++outcomes[loadCheckpoint(job.trainer, folder, {}).value_or(LoadedCheckpoint()).status];
    int64_t next = saveCheckpoint(job.trainer, folder, {"", 1});
    ASSERT_THAT(list(), ElementsAre(std::to_string(next))) << stops;
    if (fate == Fate::Finished)
      break;
  }
  EXPECT_GT(outcomes["1"], 10);
  EXPECT_GT(outcomes["2"], 10);
}

} // namespace
} // namespace autopar::test
