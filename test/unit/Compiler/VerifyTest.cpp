// Faults are planted in the executable, where a broken pass would have left them.

#include "autopar/Compiler/Verify.h"

#include "Mlp.h"
#include "autopar/Strategy/Strategy.h"

#include <gmock/gmock.h>

namespace autopar::test {
namespace {

using testing::HasSubstr;

Verdict verifyWith(std::function<void(proto::Executable &)> tamper) {
  return verify({mlp, "mlp"},
                parseStrategy(R"({"mesh": "dp=2,tp=2", "optimizer": {"type": "sgd"},
                                              "layouts": {"up": "_,tp", "down": "tp,_"}})",
                              "the strategy"),
                {.tamper = std::move(tamper)});
}

/// Changes the first instruction of the step for which `change` returns true, in every program.
Verdict verifyWithFirst(const std::function<bool(proto::Instruction &)> &change) {
  return verifyWith([&](proto::Executable &executable) {
    for (proto::Program &program : *executable.mutable_programs())
      for (proto::Entry &entry : *program.mutable_entries())
        if (entry.name() == "train")
          EXPECT_TRUE(std::ranges::any_of(*entry.mutable_instructions(), change));
  });
}

bool sumsOver(const proto::Instruction &instruction, const std::string &axis) {
  return instruction.start().source_layout().ends_with("partial(" + axis + ")");
}

TEST(Verify, ARightProgramAgreesInEveryValue) {
  Verdict verdict = verifyWith(nullptr);
  EXPECT_TRUE(verdict.agrees) << verdict.message;
  EXPECT_GT(verdict.numValues, 20);
  EXPECT_EQ(verdict.numCompared, verdict.numValues);
}

TEST(Verify, NamesADroppedAllReduce) {
  Verdict verdict = verifyWithFirst([](proto::Instruction &instruction) {
    if (!sumsOver(instruction, "tp"))
      return false;
    // Each rank keeps its own partial sum.
    instruction.mutable_start()->set_kind(proto::Collective::EXCHANGE);
    instruction.mutable_start()->set_source_layout(instruction.start().target_layout());
    instruction.mutable_start()->mutable_source()->set_space(proto::Buffer::STATE);
    instruction.mutable_start()->mutable_source()->set_offset(0);
    return true;
  });
  EXPECT_FALSE(verdict.agrees);
  EXPECT_EQ(verdict.op, "dist.all_reduce");
  EXPECT_EQ(verdict.module, "down");
  EXPECT_THAT(verdict.message, HasSubstr("m.py:4 in 'down': the first wrong value is that of"));
}

TEST(Verify, NamesASumOverTheWrongGroup) {
  Verdict verdict = verifyWithFirst([](proto::Instruction &instruction) {
    if (!sumsOver(instruction, "tp"))
      return false;
    instruction.mutable_start()->set_source_layout("[4:tp, 8] partial(dp)");
    instruction.mutable_start()->set_target_layout("[4:tp, 8]");
    return true;
  });
  EXPECT_EQ(verdict.op, "dist.all_reduce");
  EXPECT_EQ(verdict.source, "m.py:4");
  EXPECT_THAT(verdict.message, HasSubstr("differs between ranks"));
}

TEST(Verify, NamesAWrongOffset) {
  Verdict verdict = verifyWith([](proto::Executable &executable) {
    // The second half of the columns starts at 6.
    for (proto::RankTable &table : *executable.mutable_programs(0)->mutable_rank_tables())
      std::ranges::replace(*table.mutable_values(), 6, 5);
  });
  EXPECT_EQ(verdict.op, "ap.iota");
  EXPECT_EQ(verdict.module, "shift");
}

TEST(Verify, NamesADoubledScaleInTheBackwardPass) {
  Verdict verdict = verifyWithFirst([](proto::Instruction &instruction) {
    if (instruction.attention().has_output_gradient())
      instruction.mutable_attention()->set_scale(2 * instruction.attention().scale());
    return instruction.attention().has_output_gradient();
  });
  EXPECT_EQ(verdict.op, "ap.attention_grad");
  EXPECT_EQ(verdict.phase, "backward");
  EXPECT_EQ(verdict.module, "attend");
}

} // namespace
} // namespace autopar::test
