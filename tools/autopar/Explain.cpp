#include "autopar/Compiler/Explain.h"

#include "ProgramCommand.h"

namespace autopar {

static int runExplain(const Arguments &arguments) {
  ProgramInput input(arguments);
  std::string html = arguments.getText("--html");
  input.requireDistinct({{"--html", html}});
  Explanation explanation = explain(input.getSource(), input.getStrategy());
  if (!html.empty())
    writeOutput(html, explanation.html);
  if (arguments.has("--json"))
    writeOutput("-", explanation.json + '\n');
  else if (html.empty())
    writeOutput("-", explanation.text);
  return 0;
}

Command getExplainCommand() {
  std::vector<Flag> flags = {{"--json", "", "Print JSON instead of text"},
                             {"--html", "FILE", "Write a page instead of text"}};
  return {"explain", "Show a plan's time, memory, layouts and collectives", "PROGRAM",
          withStrategyFlags(flags), runExplain};
}

} // namespace autopar
