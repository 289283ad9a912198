// Programs that would otherwise be misread in silence, or compile to an executable that cannot
// load.

#include "Runner.h"
#include "autopar/Compiler/Compiler.h"
#include "autopar/Core/Executable.h"
#include "autopar/Dialect/Dist.h"
#include "autopar/Support/Error.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/Parser/Parser.h"

#include <gmock/gmock.h>

namespace autopar::test {
namespace {

/// A program with one more line among its globals, and one more in its entry.
std::string makeProgram(const std::string &global, const std::string &op = "") {
  return global + R"(
    ap.global parameter @w : tensor<f64>
    ap.entry @train {
      %w = ap.read @w : tensor<f64>
      ap.output "loss", %w : tensor<f64>
      )" +
         op + "\n}";
}

void expectRefusal(const std::string &program, const std::string &message) {
  EXPECT_THAT([&] { compileText(program, R"({"optimizer": {"type": "sgd", "lr": 1}})"); },
              testing::ThrowsMessage<Error>(testing::HasSubstr(message)));
}

TEST(Refusal, OfAMisspeltAttribute) {
  expectRefusal(makeProgram("", "ap.gelu %w {aproximate} : tensor<f64>"),
                "test.mlir:6: 'ap.gelu' op has no attribute 'aproximate'; did you mean "
                "'approximate'?");
  expectRefusal(makeProgram(R"(ap.global input @x : tensor<4xf32> {layout = "[4]"})"),
                "test.mlir:1: 'ap.global' op has no attribute 'layout'");
}

TEST(Refusal, OfAxesBesideALayout) {
  expectRefusal(
      makeProgram(R"(ap.global input @x : tensor<4xf32> {dist.axes = "_", dist.layout = "[4]"})"),
      "test.mlir:1: 'ap.global' op has both dist.axes and dist.layout");
}

TEST(Refusal, OfAnInputNamedLikeTheLearningRate) {
  expectRefusal(makeProgram("ap.global input @lr : tensor<4xf32>"),
                "test.mlir:1: the input 'lr' is the optimizer's");
}

TEST(Refusal, OfAnOutputWhoseNameIsNotText) {
  expectRefusal(makeProgram("", R"(ap.output "\FF", %w : tensor<f64>)"),
                "test.mlir:6: 'ap.output' op needs a name in UTF-8");
}

TEST(Refusal, OfAWrongLayoutInBytecode) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<ap::ApDialect>();
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(makeProgram(""), &context);
  module->getBody()->front().setAttr(dist::layoutName, StringAttr::get(&context, "[7]"));
  std::string bytes;
  llvm::raw_string_ostream stream(bytes);
  ASSERT_TRUE(succeeded(writeBytecodeToFile(*module, stream)));
  EXPECT_THAT([&] { printProgram({bytes, "test.mlirbc"}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("has the layout [7]")));
}

TEST(Refusal, SparesAFileWhoseNameIsNotText) {
  std::string program = makeProgram("");
  std::string bytes = serializeExecutable(compile({program, "caf\xe9.mlir"}, std::nullopt));
  EXPECT_EQ(Runner(parseExecutable(bytes, "test")).evaluate({}).at("loss"), Numbers{0});
}

} // namespace
} // namespace autopar::test
