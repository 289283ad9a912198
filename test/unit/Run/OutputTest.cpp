#include "Reporter.h"
#include "Tool.h"
#include "autopar/Support/Text.h"

#include <nlohmann/json.hpp>

namespace autopar::test {
namespace {

using Json = nlohmann::json;
using OutputTest = RunToolTest;

std::vector<Json> parseLines(const std::string &text) {
  std::vector<Json> lines;
  for (std::string_view line : split(trim(text), '\n'))
    lines.push_back(Json::parse(line));
  return lines;
}

TEST(EventTest, IsValidJsonWhateverItHolds) {
  double infinity = std::numeric_limits<double>::infinity();
  run::Event event{"step",
                   7,
                   {{"text", std::string("a\"\n\xff")}},
                   {{"a", std::nan("")}, {"b", -infinity}, {"c", 0.1}, {"d\\", true}}};
  EXPECT_EQ(Json::parse(printJson(event)), Json::parse(R"({"event": "step", "step": 7,
      "text": "a\"\n\ufffd", "outputs": {"a": "nan", "b": "-inf", "c": 0.1, "d\\": true}})"));
}

TEST(BarTest, DropsWholeFieldsToFit) {
  run::Event event{"step", 50, {}, {{"loss", 2.5}, {"grad_norm", 1.25}}};
  EXPECT_EQ(printBar(event, 100, 1.3, 60), "[#######--------] 50/100  1:05 left  loss 2.5");
  EXPECT_THAT(printBar(event, 100, 100, 80), HasSubstr("1:23:20 left  loss 2.5  grad_norm 1.25"));
  for (size_t columns = 0; columns < 80; ++columns)
    EXPECT_LE(printBar(event, 100, 1.3, columns).size(), columns);
}

TEST_F(OutputTest, WritesJsonLines) {
  std::vector<Json> lines =
      parseLines(run(files + "--steps 3 --format json --log-every 2 --eval-batches batches"));
  ASSERT_EQ(lines.size(), 3U);
  EXPECT_GT(lines[0]["seconds"], 0);
  lines[0].erase("seconds");
  EXPECT_EQ(lines[0], Json::parse(R"({"event": "step", "step": 2, "epochs": 1, "lr": 0.5,
                                      "outputs": {"loss": 14}})"));
  EXPECT_EQ(lines[1]["step"], 3);
  EXPECT_EQ(lines[2]["event"], "evaluation");
}

TEST_F(OutputTest, AppendsToTheLogAlsoWhenTheLossIsNan) {
  run(files + "--log log");
  PickWeights weights;
  weights.embed.values[0] = std::nanf("");
  saveTensors(folder / "weights", weights.list);
  EXPECT_THAT(run(files + "--log log"), HasSubstr("step 2  loss 14\n"));
  std::vector<Json> lines = parseLines(readFile(folder / "log"));
  ASSERT_EQ(lines.size(), 4U);
  EXPECT_EQ(lines[2]["outputs"]["loss"], "nan");
}

TEST_F(OutputTest, DrawsABarOnlyOnATerminalThatCan) {
  Child bar(getCommand(files + "--eval-batches batches", "env TERM=xterm"), /*columns=*/41);
  EXPECT_EQ(bar.finish(), 0);
  EXPECT_EQ(bar.getOutput(), "\r\x1b[K[#####-----] 1/2  loss 37\r\x1b[K[##########] 2/2  loss 14"
                             "\r\x1b[Kstep 2  evaluation  loss 21.5  batches 2\r\n"
                             "[##########] 2/2  loss 14\r\n");
  for (const std::string &command : {getCommand(files, "env TERM=dumb"),
                                     getCommand(files + "--format text", "env TERM=xterm")}) {
    Child plain(command, /*columns=*/41);
    EXPECT_EQ(plain.finish(), 0);
    EXPECT_EQ(plain.getOutput(), "step 1  loss 37\r\nstep 2  loss 14\r\n");
  }
}

/// What the Trace Event format asks of complete, asynchronous and metadata events.
void expectTraceEventFormat(const Json &trace) {
  auto toNanoseconds = [](const Json &time) { return std::llround(time.get<double>() * 1000); };
  std::map<int, std::vector<int64_t>> endsByThread;
  std::map<std::string, int64_t> begun;
  for (const Json &event : trace.at("traceEvents")) {
    SCOPED_TRACE(event.dump());
    EXPECT_TRUE(event.at("name").is_string() && event.at("pid").is_number_unsigned());
    EXPECT_TRUE(event.value("args", Json::object()).is_object());
    auto phase = event.at("ph").get<std::string>();
    int64_t begin = toNanoseconds(event.at("ts"));
    if (phase == "X") {
      // A thread's slices must nest.
      std::vector<int64_t> &ends = endsByThread[event.at("tid").get<int>()];
      int64_t end = begin + toNanoseconds(event.at("dur"));
      EXPECT_LE(begin, end);
      std::erase_if(ends, [&](int64_t other) { return other <= begin; });
      EXPECT_THAT(ends, testing::Each(testing::Ge(end)));
      ends.push_back(end);
    } else if (phase != "M") {
      std::string key =
          Json::array({event["pid"], event["name"], event.at("cat"), event.at("id2")}).dump();
      ASSERT_EQ(phase, begun.contains(key) ? "e" : "b");
      if (auto [place, isNew] = begun.emplace(key, begin); !isNew)
        EXPECT_LE(begun.extract(place).mapped(), begin);
    }
  }
  EXPECT_THAT(begun, testing::IsEmpty());
}

TEST_F(OutputTest, TracesTheChosenSteps) {
  proto::Executable model = makePickModel(2);
  for (proto::Program &program : *model.mutable_programs())
    program.mutable_entries(2)->mutable_instructions(2)->set_location("model.py:9 \"sum\"");
  writeFile(folder / "model", serializeExecutable(model));
  std::string flags = files + "--steps 5 --eval-batches batches --eval-every 1 ";
  EXPECT_EQ(run(flags + "--trace trace --trace-skip 1 --trace-steps 2"), run(flags));

  Json trace = Json::parse(readFile(folder / "trace"));
  expectTraceEventFormat(trace);
  for (int rank : {0, 1}) {
    std::map<std::string, std::vector<Json>> events;
    for (Json &event : trace["traceEvents"])
      if (event["pid"] == rank + 1)
        events[event["ph"].get<std::string>() + " " + event["name"].get<std::string>()].push_back(
            event);
    std::map<std::string, size_t> counts;
    for (const auto &[name, list] : events)
      counts[name] = list.size();
    ASSERT_EQ(counts, (std::map<std::string, size_t>{{"M process_name", 1},
                                                     {"X check", 2},
                                                     {"X train", 2},
                                                     {"X zero", 2},
                                                     {"X kernel", 8},
                                                     {"X start all_reduce", 2},
                                                     {"X wait all_reduce", 2},
                                                     {"b all_reduce", 2},
                                                     {"e all_reduce", 2}}));
    EXPECT_EQ(events["M process_name"][0]["args"]["name"], "rank " + std::to_string(rank));
    EXPECT_EQ(events["X train"][0]["args"]["step"], 2);
    Json &begin = events["b all_reduce"][0], &end = events["e all_reduce"][0];
    Json &wait = events["X wait all_reduce"][0];
    EXPECT_EQ(wait["args"]["location"], "model.py:9 \"sum\"");
    EXPECT_EQ(begin["args"]["bytes"], 24);
    EXPECT_EQ(begin["id2"], end["id2"]);
    EXPECT_EQ(begin["ts"], events["X start all_reduce"][0]["ts"]);
    EXPECT_NEAR(end["ts"].get<double>(), wait["ts"].get<double>() + wait["dur"].get<double>(),
                1e-3);
  }
}

} // namespace
} // namespace autopar::test
