#include "Executable/Upgrade.h"
#include "Runner.h"
#include "autopar/Executable/FusedAttentionCall.h"
#include "autopar/Executable/LoadedExecutable.h"
#include "autopar/Executable/Walk.h"

#include <gtest/gtest.h>

namespace autopar::test {
namespace {

constexpr const char *attentionProgram = R"(
  !t = tensor<2x3x24x16xbf16>
  !wide = tensor<2x3x24x16xf32>
  ap.global parameter @x : !wide
  ap.entry @train {
    %x = ap.read @x : !wide
    %q = ap.convert %x : !wide -> !t
    %y = ap.sdpa %q, %q, %q {causal} : (!t, !t, !t) -> !t
    %wide = ap.convert %y : !t -> !wide
    %squares = ap.mul %wide, %wide : !wide
    %loss = ap.reduce sum %squares dims [0, 1, 2, 3] : !wide -> tensor<f32>
    ap.output "loss", %loss : tensor<f32>
  })";

std::vector<proto::Attention *> findAttention(proto::Executable &executable) {
  std::vector<proto::Attention *> found;
  for (proto::Entry &entry : *executable.mutable_programs(0)->mutable_entries())
    forEachInstruction(entry, [&](proto::Instruction &instruction, int64_t) {
      if (instruction.has_attention())
        found.push_back(instruction.mutable_attention());
    });
  return found;
}

TEST(Upgrade, TurnsAPatternOfFormat1IntoTheCallThatTheCompilerWrites) {
  proto::Executable present =
      compileText(attentionProgram, R"({"target": "cuda", "optimizer": {"type": "sgd"}})");
  proto::Executable old = present;
  proto::Program &program = *old.mutable_programs(0);
  program.set_workspace_bytes(program.fallback_workspace_bytes());
  program.clear_fallback_workspace_bytes();
  for (proto::Attention *op : findAttention(old)) {
    op->clear_fused();
    op->set_format1_pattern(proto::Attention::CAUSAL);
  }
  upgradeFormat1(old);
  EXPECT_NO_THROW(LoadedExecutable(old, "test"));
  EXPECT_EQ(program.fallback_workspace_bytes(), program.workspace_bytes());

  std::vector<proto::Attention *> upgraded = findAttention(old), written = findAttention(present);
  // Training has both forms, and evaluation has the forward one.
  ASSERT_EQ(written.size(), 3U);
  for (size_t i = 0; i < written.size(); ++i) {
    ASSERT_EQ(upgraded[i]->fused_size(), 1);
    ASSERT_EQ(written[i]->fused_size(), 1);
    const proto::LibraryCall &call = upgraded[i]->fused(0).library();
    const proto::LibraryCall &wanted = written[i]->fused(0).library();
    EXPECT_TRUE(std::ranges::equal(call.parameters(), wanted.parameters()));
    FusedAttentionCall actual(call), expected(wanted);
    for (size_t operand = 0; operand < expected.tensors.size(); ++operand) {
      const auto &tensor = actual.tensors[operand], &other = expected.tensors[operand];
      EXPECT_EQ(tensor.shape, other.shape);
      EXPECT_EQ(tensor.strides, other.strides);
      EXPECT_EQ(tensor ? tensor.buffer->offset() : -1, other ? other.buffer->offset() : -1);
    }
  }
}

} // namespace
} // namespace autopar::test
