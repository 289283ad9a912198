#include "Command.h"
#include "autopar/Compiler/Compiler.h"
#include "autopar/Core/Error.h"
#include "autopar/Core/Executable.h"
#include "autopar/Core/File.h"
#include "autopar/Core/Strategy.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/raw_ostream.h"

#include <filesystem>
#include <set>

namespace autopar {
namespace {

/// An output must not replace an input, or the other output.
void requireDistinct(std::initializer_list<std::string> paths) {
  std::set<std::filesystem::path> seen;
  for (const std::string &path : paths)
    if (!path.empty() &&
        !seen.insert(std::filesystem::weakly_canonical(std::filesystem::absolute(path))).second)
      throw Error("'" + path + "' is named twice; give each input and output its own file");
}

void printWarnings(const std::string &report) {
  llvm::json::Value parsed = llvm::cantFail(llvm::json::parse(report));
  for (const llvm::json::Value &warning : *parsed.getAsObject()->getArray("warnings"))
    llvm::errs() << "autopar: warning: " << warning.getAsString().value_or("") << '\n';
}

class CompileCommand final : public Command {
public:
  explicit CompileCommand(cl::OptionCategory &category)
      : Command("compile", "Compile a serial program into an executable", category) {}

  void run() override {
    requireDistinct({program, strategy, output, report == "-" ? "" : report.getValue()});
    std::string text = readFile(program);
    proto::Executable executable = compile(
        {text, program},
        strategy.getNumOccurrences() ? std::optional(readStrategy(strategy)) : std::nullopt);
    printWarnings(executable.report());
    if (report == "-")
      llvm::outs() << executable.report() << '\n';
    else if (report.getNumOccurrences())
      writeFile(report, executable.report() + '\n');
    writeFile(output, serializeExecutable(executable));
  }

private:
  cl::opt<std::string> program{cl::Positional, cl::Required, cl::desc("PROGRAM"), cl::sub(command),
                               cl::cat(category)};
  cl::opt<std::string> strategy{"strategy", cl::value_desc("FILE"), cl::sub(command),
                                cl::desc("The strategy, as JSON or Protocol Buffers text"),
                                cl::cat(category)};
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
