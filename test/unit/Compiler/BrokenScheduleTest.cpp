// The writer is given schedules that no pass would make.

#include "autopar/Passes/Passes.h"
#include "autopar/Support/Error.h"
#include "autopar/Target/Executable/Writer.h"
#include "mlir/Parser/Parser.h"

#include <gmock/gmock.h>

namespace autopar::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// Link 0 carries the activation to stage 1, and link 1 its gradient back.
constexpr llvm::StringLiteral twoLayers = R"(
  !x = tensor<2x4xf32>
  !w = tensor<4x4xf32>
  module attributes {dist.strategy = "mesh: 'pp=2' micro_batches: 2 optimizer {type: 'sgd'}"} {
    ap.global input @x : !x
    ap.global parameter @first : !w
    ap.global parameter @second : !w
    ap.entry @train {
      %x = ap.read @x : !x
      %first = ap.read @first : !w
      %second = ap.read @second : !w
      %hidden = ap.linear %x, %first : (!x, !w) -> !x loc("first"("model.py":1:0))
      %y = ap.linear %hidden, %second : (!x, !w) -> !x loc("second"("model.py":2:0))
      %squashed = ap.tanh %y : !x
      %loss = ap.reduce sum %squashed dims [0, 1] : !x -> tensor<f32>
      ap.output "loss", %loss : tensor<f32>
    }
  })";

constexpr StringRef lastStage = "recv0.0 wait0.0 F1.0 B1.0 send1.0 wait1.0 "
                                "recv0.1 wait0.1 F1.1 B1.1 send1.1 wait1.1";

void writeWith(StringRef firstStage) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<ap::ApDialect, dist::DistDialect>();
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(twoLayers, &context);
  PassManager passes(&context), lowering(&context);
  buildParallelPipeline(passes);
  buildExecPipeline(lowering);
  ASSERT_TRUE(module && succeeded(passes.run(*module)));
  for (dist::ProgramOp program : module->getOps<dist::ProgramOp>())
    ap::findEntry(program, ap::trainEntry)
        ->setAttr(dist::scheduleName,
                  ArrayAttr::get(&context, dist::parseAttr<dist::ScheduleAttr>(
                                               &context, program.getRanks()[0] == 0 ? firstStage
                                                                                    : lastStage)));
  std::string message;
  ScopedDiagnosticHandler handler(&context, [&](Diagnostic &error) { message = error.str(); });
  if (failed(lowering.run(*module)))
    throw Error(message);
  writeExecutable(*module, {{}, false});
}

TEST(BrokenSchedule, IsToldFromOneThatOnlyWaitsLonger) {
  EXPECT_NO_THROW(writeWith("F0.0 send0.0 wait0.0 recv1.0 wait1.0 B0.0 "
                            "F0.1 send0.1 wait0.1 recv1.1 wait1.1 B0.1"));
}

TEST(BrokenSchedule, WithCrossedSendsIsRefusedWithTheCycle) {
  EXPECT_THAT(
      [] {
        writeWith("F0.0 send0.0 wait0.0 F0.1 send0.1 wait0.1 "
                  "recv1.0 wait1.0 B0.0 recv1.1 wait1.1 B0.1");
      },
      ThrowsMessage<Error>(AllOf(HasSubstr("rank 0"), HasSubstr("rank 1"),
                                 HasSubstr("model.py:1 in 'first'"),
                                 HasSubstr("model.py:2 in 'second'"))));
}

TEST(BrokenSchedule, WithoutAReceiveIsRefused) {
  EXPECT_THAT([] { writeWith("F0.0 send0.0 wait0.0 recv1.0 wait1.0 B0.0 F0.1 send0.1 wait0.1"); },
              ThrowsMessage<Error>(AllOf(HasSubstr("rank 1"), HasSubstr("micro-batch 1"))));
}

TEST(BrokenSchedule, ThatNamesNoLinkOrWaitsTooEarlyIsRefused) {
  EXPECT_THAT([] { writeWith("F0.0 send7.0"); },
              ThrowsMessage<Error>(HasSubstr("'send7.0' fits no link")));
  EXPECT_THAT([] { writeWith("F0.0 wait0.0"); },
              ThrowsMessage<Error>(HasSubstr("'wait0.0' comes before its start")));
}

} // namespace
} // namespace autopar::test
