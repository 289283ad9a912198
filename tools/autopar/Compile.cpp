#include "ProgramCommand.h"
#include "autopar/Core/Executable.h"
#include "autopar/Core/File.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/raw_ostream.h"

namespace autopar {
namespace {

void printWarnings(const std::string &report) {
  llvm::json::Value parsed = llvm::cantFail(llvm::json::parse(report));
  for (const llvm::json::Value &warning : *parsed.getAsObject()->getArray("warnings"))
    llvm::errs() << "autopar: warning: " << warning.getAsString().value_or("") << '\n';
}

class CompileCommand final : public ProgramCommand {
public:
  explicit CompileCommand(cl::OptionCategory &category)
      : ProgramCommand("compile", "Compile a serial program into an executable", category) {}

  void run() override {
    std::optional<proto::Strategy> strategy = readOptions();
    Source source = readProgram();
    // An executable is never printed, so here "-" is a file's name.
    requireDistinct({{"-o", output == "-" ? "./-" : output.getValue()}, {"--report", report}},
                    strategy);
    proto::Executable executable = compile(source, strategy);
    printWarnings(executable.report());
    if (report.getNumOccurrences())
      write(report, executable.report() + '\n');
    writeFile(output, serializeExecutable(executable));
  }

private:
  cl::opt<std::string> output{"o",
                              cl::Required,
                              cl::value_desc("FILE"),
                              cl::sub(command),
                              cl::desc("Where to write the executable"),
                              cl::cat(category)};
  cl::opt<std::string> report{"report", cl::value_desc("FILE"), cl::sub(command),
                              cl::desc("Where to write the report, in JSON; - prints it"),
                              cl::cat(category)};
};

} // namespace

std::unique_ptr<Command> createCompileCommand(cl::OptionCategory &category) {
  return std::make_unique<CompileCommand>(category);
}

} // namespace autopar
