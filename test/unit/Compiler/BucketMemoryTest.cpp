#include "autopar/Passes/Passes.h"
#include "autopar/Target/Executable/Writer.h"
#include "mlir/Parser/Parser.h"

#include <gtest/gtest.h>

namespace autopar::test {
namespace {

/// `%term` is last used by a bucket, while the all-reduce before that may still be reading it.
constexpr StringRef sharedOperand = R"mlir(
  !t = tensor<4xf32>
  module attributes {dist.mesh = "a=2,b=2"} {
    dist.program ranks [0, 1, 2, 3] {
      ap.global input @x : !t {dist.layout = "[4]"}
      ap.entry @evaluate {
        %x = ap.read @x : !t
        %term = ap.exp %x : !t
        %other = ap.tanh %x : !t
        %0 = dist.all_reduce %term <"[4] partial(a)" -> "[4]"> : !t -> !t
        %1, %2 = dist.bucket(%term, %other) : (!t, !t) -> (!t, !t) {
        ^bb0(%a: !t, %b: !t):
          %3 = dist.all_reduce %a <"[4] partial(b)" -> "[4]"> : !t -> !t
          %4 = dist.all_reduce %b <"[4] partial(b)" -> "[4]"> : !t -> !t
          ap.yield %3, %4 : !t, !t
        }
        ap.output "first", %0 : !t
        ap.output "second", %1 : !t
        ap.output "third", %2 : !t
      }
    }
  })mlir";

TEST(BucketMemory, IsNotWhatAnotherCollectiveStillReads) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<ap::ApDialect, dist::DistDialect>();
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(sharedOperand, &context);
  PassManager passes(&context);
  buildExecPipeline(passes);
  ASSERT_TRUE(module && succeeded(passes.run(*module)));
  proto::Executable executable = writeExecutable(*module, {{}, false});

  std::vector<proto::Collective> starts;
  for (const proto::Instruction &instruction : executable.programs(0).entries(0).instructions())
    if (instruction.has_start())
      starts.push_back(instruction.start());
  ASSERT_EQ(starts.size(), 2U);
  const proto::Buffer &read = starts[0].source(), &written = starts[1].target();
  EXPECT_EQ(written.bytes(), 32);
  EXPECT_TRUE(read.offset() + read.bytes() <= written.offset() ||
              written.offset() + written.bytes() <= read.offset());
}

} // namespace
} // namespace autopar::test
