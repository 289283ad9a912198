#include "autopar/Compiler/Verify.h"

#include "ProgramCommand.h"

namespace autopar {

static int runVerify(const Arguments &arguments) {
  ProgramInput input(arguments);
  Verdict verdict = verify(
      input.getSource(), input.getStrategy(),
      {.weightsPath = arguments.getText("--weights"), .batchPath = arguments.getText("--batch")});
  writeOutput("-", (arguments.has("--json") ? verdict.toJson() : verdict.message) + '\n');
  return verdict.agrees ? 0 : 2;
}

Command getVerifyCommand() {
  std::vector<Flag> flags = {
      {"--weights", "PATH", "A safetensors file or a Hugging Face folder; default: random"},
      {"--batch", "FILE", "Safetensors with one batch; default: random"},
      {"--json", "", "Print JSON instead of text"}};
  return {"verify", "Compare the parallel program with the serial one, op by op", "PROGRAM",
          withStrategyFlags(flags), runVerify};
}

} // namespace autopar
