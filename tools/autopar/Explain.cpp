#include "autopar/Compiler/Explain.h"

#include "ProgramCommand.h"

namespace autopar {
namespace {

class ExplainCommand final : public ProgramCommand {
public:
  explicit ExplainCommand(cl::OptionCategory &category)
      : ProgramCommand("explain", "Show a plan's time, memory, layouts and collectives", category) {
  }

  void run() override {
    std::optional<proto::Strategy> strategy = readOptions();
    Source source = readProgram();
    requireDistinct({{"--html", html}}, strategy);
    Explanation explanation = explain(source, strategy);
    if (html.getNumOccurrences())
      write(html, explanation.html);
    if (json || !html.getNumOccurrences())
      write("-", json ? explanation.json + '\n' : explanation.text);
  }

private:
  cl::opt<bool> json{"json", cl::sub(command), cl::desc("Print JSON instead of text"),
                     cl::cat(category)};
  cl::opt<std::string> html{"html", cl::value_desc("FILE"), cl::sub(command),
                            cl::desc("Write a page instead of text"), cl::cat(category)};
};

} // namespace

std::unique_ptr<Command> createExplainCommand(cl::OptionCategory &category) {
  return std::make_unique<ExplainCommand>(category);
}

} // namespace autopar
