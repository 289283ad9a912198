#include "autopar/Core/Executable.h"
#include "autopar/Core/File.h"
#include "autopar/Executable/Walk.h"
#include "autopar/Passes/Passes.h"
#include "autopar/Strategy/Strategy.h"
#include "autopar/Target/Executable/Writer.h"
#include "mlir/Parser/Parser.h"

#include <gtest/gtest.h>

namespace autopar::test {

namespace {

/// The executable's bytes, without the texts that only messages show.
std::string compileExample(const std::string &strategy, bool stripsLocations) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<ap::ApDialect, dist::DistDialect>();
  OwningOpRef<ModuleOp> module =
      parseSourceString<ModuleOp>(readFile(EXAMPLES "/gpt.mlir"), &context, "gpt.mlir");
  dist::setStrategy(*module, parseStrategy(strategy, "strategy"));
  readProgram(*module);
  if (stripsLocations)
    module->walk([&](Operation *op) { op->setLoc(UnknownLoc::get(&context)); });
  PassManager passes(&context);
  passes.enableVerifier(false);
  buildParallelPipeline(passes);
  buildExecPipeline(passes);
  if (failed(passes.run(*module)))
    return stripsLocations ? "failed without locations" : "failed";

  proto::Executable executable = writeExecutable(*module);
  for (proto::Program &program : *executable.mutable_programs())
    for (proto::Entry &entry : *program.mutable_entries()) {
      forEachInstruction(entry, [](proto::Instruction &own, int64_t) { own.clear_location(); });
      for (proto::Instruction &instruction : *entry.mutable_instructions())
        instruction.clear_location();
      for (proto::IndexCheck &check : *entry.mutable_checks())
        check.clear_location();
    }
  for (proto::ProgramReport &program : *executable.mutable_report()->mutable_programs()) {
    for (proto::CollectiveReport &collective : *program.mutable_collectives())
      collective.clear_source();
    for (proto::AttentionReport &attention : *program.mutable_attention())
      attention.clear_source();
  }
  return serializeExecutable(executable);
}

TEST(Locations, ChangeOnlyMessages) {
  for (
      const char *strategy :
      {R"(mesh: "dp=2,pp=2,tp=2" micro_batches: 2 optimizer { type: "adamw" clip_norm: 1 } amp {}
           pipeline { schedule: "zb-h1" } recompute { modules: "mlp" } sharding { stage: 3 })",
       R"(mesh: "dp=2,sep=2" target: "cuda" optimizer { type: "sgd" } gradient_merge { k_steps: 2 })"})
    EXPECT_TRUE(compileExample(strategy, false) == compileExample(strategy, true)) << strategy;
}

} // namespace

} // namespace autopar::test
