#include "autopar/Core/Executable.h"

#include "Support.h"
#include "autopar/Executable/Report.h"
#include "autopar/Executable/Walk.h"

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

TEST(Executable, GivesEqualBytesForEqualMaps) {
  proto::Executable one, other;
  for (int i = 0; i < 50; ++i) {
    (*one.mutable_strategy()->mutable_layouts())[std::to_string(i)] = "tp";
    (*other.mutable_strategy()->mutable_layouts())[std::to_string(49 - i)] = "tp";
  }
  EXPECT_EQ(serializeExecutable(one), serializeExecutable(other));
}

TEST(Executable, PrintsZerosAndEmptyListsInItsReport) {
  proto::Executable executable;
  executable.mutable_report()->add_programs()->add_collectives()->set_count(2);
  std::string text = printReport(executable);
  for (const char *part : {R"("count":2,)", R"("axes":[])", R"("stage":0)", R"("strategy":{)"})
    EXPECT_THAT(text, testing::HasSubstr(part));
  for (const char *key : {"sensitive_to", "memory", "from"})
    EXPECT_THAT(text, testing::Not(testing::HasSubstr(key)));
}

proto::Executable parseAsFormat1(const proto::Executable &executable) {
  proto::ExecutableFile file;
  file.ParseFromString(serializeExecutable(executable));
  file.set_format_version(1);
  return parseExecutable(file.SerializeAsString(), "model");
}

TEST(Executable, UpgradesTheSlotsAndTheReportOfFormat1) {
  proto::Executable old;
  for (const char *name : {"a.step", "w", "w.exp_avg_sq", "symbol.held"}) {
    old.add_state()->add_names(name);
    old.mutable_state()->rbegin()->set_role(old.state_size() > 2 ? proto::Tensor::OPTIMIZER
                                                                 : proto::Tensor::PARAMETER);
  }
  old.set_format1_report(R"({"world_size": 2, "strategy": {"communication": {"local_sgd": {}}}})");
  proto::Executable upgraded = parseAsFormat1(old);
  EXPECT_EQ(upgraded.state(0).slot(), proto::Tensor::NO_SLOT);
  EXPECT_EQ(upgraded.state(2).slot(), proto::Tensor::EXP_AVG_SQ);
  EXPECT_EQ(upgraded.state(2).owner(), 1);
  EXPECT_EQ(upgraded.state(3).owner(), -1);
  EXPECT_EQ(upgraded.report().world_size(), 2);
  EXPECT_TRUE(upgraded.strategy().communication().has_local_sgd());
  for (const char *report : {"{", "[]", R"({"strategy": {"seed": "x"}})"}) {
    old.set_format1_report(report);
    EXPECT_THAT([&] { parseAsFormat1(old); }, refuses("'model'", "its report")) << report;
  }
}

TEST(Executable, WalksRepeatsAndTasks) {
  proto::Entry entry;
  entry.add_instructions()->mutable_zero();
  entry.add_instructions()->mutable_call();
  for (proto::Repeat *repeat : {entry.add_instructions()->mutable_repeat(), entry.add_tasks()}) {
    repeat->set_count(3);
    repeat->add_body()->mutable_library()->add_inputs()->mutable_view()->mutable_buffer();
  }
  std::vector<int64_t> runs;
  forEachInstruction(entry, [&](proto::Instruction &instruction, int64_t times) {
    forEachBuffer(instruction, [&](proto::Buffer &) { runs.push_back(times); });
  });
  EXPECT_THAT(runs, testing::ElementsAre(1, 3, 3));
}

TEST(Executable, DescribesElementTypes) {
  EXPECT_EQ(getName(proto::BF16), "bf16");
  EXPECT_EQ(getByteWidth(proto::BF16), 2);
  EXPECT_EQ(getByteWidth(proto::BOOL), 1);
  EXPECT_THAT([] { getByteWidth(proto::DTYPE_UNSPECIFIED); }, refuses("element type"));
}

} // namespace
} // namespace autopar
