#include "ProgramCommand.h"
#include "Strategy/Json.h"
#include "autopar/Compiler/Explain.h"

#include <iostream>

namespace autopar {

static int runPlan(const Arguments &arguments) {
  ProgramInput input(arguments, /*isAutomatic=*/true);
  std::string output = arguments.getText("-o", "-"), mapping = arguments.getText("--mapping"),
              rankFile = arguments.getText("--rankfile");
  input.requireDistinct({{"-o", output}, {"--mapping", mapping}, {"--rankfile", rankFile}});
  bool maps = !mapping.empty() || !rankFile.empty();
  Planned planned = plan(input.getSource(), input.getStrategy(), maps);
  std::cerr << "autopar: " << planned.summary << '\n';
  writeOutput(output, dumpJson(toJson(planned.strategy), /*indent=*/2) + '\n');
  if (planned.mapping && !mapping.empty())
    writeOutput(mapping, printMapping(*planned.mapping));
  if (planned.mapping && !rankFile.empty())
    writeOutput(rankFile, printRankFile(*planned.mapping));
  return 0;
}

Command getPlanCommand() {
  std::vector<Flag> flags = {
      {"-o", "FILE", "Where to write the strategy; default: print it"},
      {"--mapping", "FILE", "Also write where each rank runs, for autopar-run"},
      {"--rankfile", "FILE", "Also write the same for mpirun --rankfile"}};
  return {"plan", "Choose the keys that a strategy leaves unset", "PROGRAM",
          withStrategyFlags(flags), runPlan};
}

} // namespace autopar
