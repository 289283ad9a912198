#include "ProgramCommand.h"
#include "autopar/Core/Executable.h"
#include "autopar/Core/File.h"
#include "autopar/Executable/Report.h"
#include "llvm/Support/raw_ostream.h"

#include <memory>

namespace autopar {

static int runCompile(const Arguments &arguments) {
  auto input = std::make_unique<ProgramInput>(arguments);
  std::string output = arguments.getText("-o"), report = arguments.getText("--report");
  // An executable is never printed, so here "-" is a file's name.
  input->requireDistinct({{"-o", output == "-" ? "./-" : output}, {"--report", report}});
  proto::Executable executable = compile(input->getSource(), input->getStrategy());
  // The program's text holds each constant at twice its size.
  input.reset();
  for (const std::string &warning : executable.report().warnings())
    printWarning(warning);
  if (!report.empty())
    writeOutput(report, printReport(executable) + '\n');
  writeFile(output, serializeExecutable(executable));
  return 0;
}

Command getCompileCommand() {
  std::vector<Flag> flags = {
      {"-o", "FILE", "Where to write the executable", Flag::Use::Required},
      {"--report", "FILE", "Where to write the report, in JSON; - prints it"}};
  return {"compile", "Compile a serial program into an executable", "PROGRAM",
          withStrategyFlags(flags), runCompile};
}

} // namespace autopar
