#include "ProgramCommand.h"
#include "autopar/Compiler/Explain.h"
#include "autopar/Strategy/Strategy.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

namespace autopar {
namespace {

class PlanCommand final : public ProgramCommand {
public:
  explicit PlanCommand(cl::OptionCategory &category)
      : ProgramCommand("plan", "Choose the keys that a strategy leaves unset", category) {}

  void run() override {
    std::optional<proto::Strategy> strategy = readOptions(/*isAutomatic=*/true);
    Source source = readProgram();
    requireDistinct({{"-o", output}, {"--mapping", mapping}, {"--rankfile", rankFile}}, strategy);
    bool maps = mapping.getNumOccurrences() + rankFile.getNumOccurrences() > 0;
    Planned planned = plan(source, strategy, maps);
    llvm::errs() << "autopar: " << planned.summary << '\n';
    write(output,
          llvm::formatv("{0:2}\n", cantFail(llvm::json::parse(printStrategy(planned.strategy)))));
    if (planned.mapping && mapping.getNumOccurrences())
      write(mapping, printMapping(*planned.mapping));
    if (planned.mapping && rankFile.getNumOccurrences())
      write(rankFile, printRankFile(*planned.mapping));
  }

private:
  cl::opt<std::string> output{"o",
                              cl::init("-"),
                              cl::value_desc("FILE"),
                              cl::sub(command),
                              cl::desc("Where to write the strategy; default: print it"),
                              cl::cat(category)};
  cl::opt<std::string> mapping{"mapping", cl::value_desc("FILE"), cl::sub(command),
                               cl::desc("Also write where each rank runs, for autopar-run"),
                               cl::cat(category)};
  cl::opt<std::string> rankFile{"rankfile", cl::value_desc("FILE"), cl::sub(command),
                                cl::desc("Also write the same for mpirun --rankfile"),
                                cl::cat(category)};
};

} // namespace

std::unique_ptr<Command> createPlanCommand(cl::OptionCategory &category) {
  return std::make_unique<PlanCommand>(category);
}

} // namespace autopar
