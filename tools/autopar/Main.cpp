#include "autopar/Compiler/Compiler.h"
#include "autopar/Core/Error.h"
#include "autopar/Core/Executable.h"
#include "autopar/Core/File.h"
#include "autopar/Core/Strategy.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/raw_ostream.h"

#include <filesystem>
#include <set>

namespace cl = llvm::cl;

/// An output must not replace an input, or the other output.
static void requireDistinct(std::initializer_list<std::string> paths) {
  std::set<std::filesystem::path> seen;
  for (const std::string &path : paths)
    if (!path.empty() &&
        !seen.insert(std::filesystem::weakly_canonical(std::filesystem::absolute(path))).second)
      throw autopar::Error("'" + path +
                           "' is named twice; give each input and output its own file");
}

static void printWarnings(const std::string &report) {
  llvm::json::Value parsed = llvm::cantFail(llvm::json::parse(report));
  for (const llvm::json::Value &warning : *parsed.getAsObject()->getArray("warnings"))
    llvm::errs() << "autopar: warning: " << warning.getAsString().value_or("") << '\n';
}

int main(int argc, char **argv) {
  cl::OptionCategory category("Options");
  cl::SubCommand compile("compile", "Compile a serial program into an executable");
  cl::opt<std::string> program(cl::Positional, cl::Required, cl::desc("PROGRAM"), cl::sub(compile),
                               cl::cat(category));
  cl::opt<std::string> strategy("strategy", cl::value_desc("FILE"), cl::sub(compile),
                                cl::desc("The strategy, as JSON or Protocol Buffers text"),
                                cl::cat(category));
  cl::opt<std::string> output("o", cl::Required, cl::value_desc("FILE"), cl::sub(compile),
                              cl::desc("Where to write the executable"), cl::cat(category));
  cl::opt<std::string> report("report", cl::value_desc("FILE"), cl::sub(compile),
                              cl::desc("Where to write the report, in JSON; - prints it"),
                              cl::cat(category));
  cl::HideUnrelatedOptions(category);
  cl::SetVersionPrinter([](llvm::raw_ostream &out) { out << "autopar " AUTOPAR_VERSION "\n"; });
  cl::ParseCommandLineOptions(argc, argv, "Turns a serial training program into a parallel one\n");
  if (!compile) {
    llvm::errs() << "autopar: error: name a command; 'autopar --help' lists them\n";
    return 1;
  }

  try {
    requireDistinct({program, strategy, output, report == "-" ? "" : report.getValue()});
    std::string text = autopar::readFile(program);
    autopar::proto::Executable executable =
        autopar::compile({text, program}, strategy.getNumOccurrences()
                                              ? std::optional(autopar::readStrategy(strategy))
                                              : std::nullopt);
    printWarnings(executable.report());
    if (report == "-")
      llvm::outs() << executable.report() << '\n';
    else if (report.getNumOccurrences())
      autopar::writeFile(report, executable.report() + '\n');
    autopar::writeFile(output, autopar::serializeExecutable(executable));
    return 0;
  } catch (const std::exception &error) {
    llvm::errs() << "autopar: error: " << error.what() << '\n';
    return 1;
  }
}
