#include "autopar/Compiler/Probe.h"

#include "Command.h"
#include "autopar/Core/File.h"
#include "autopar/Support/Error.h"
#include "llvm/Support/raw_ostream.h"

namespace autopar {
namespace {

class ProbeCommand final : public Command {
public:
  explicit ProbeCommand(cl::OptionCategory &category)
      : Command("probe", "Measure this machine's CPUs, and write a cluster file", category) {}

  void run() override {
    if (machines < 1)
      throw Error("--machines must be at least 1");
    std::string text = probeMachine(machines);
    if (output == "-")
      llvm::outs() << text;
    else
      writeFile(output, text);
  }

private:
  cl::opt<std::string> output{"o",
                              cl::init("-"),
                              cl::value_desc("FILE"),
                              cl::sub(command),
                              cl::desc("Where to write it; default: print it"),
                              cl::cat(category)};
  cl::opt<int> machines{"machines",
                        cl::init(1),
                        cl::value_desc("N"),
                        cl::sub(command),
                        cl::desc("Describe this many like it"),
                        cl::cat(category)};
};

} // namespace

std::unique_ptr<Command> createProbeCommand(cl::OptionCategory &category) {
  return std::make_unique<ProbeCommand>(category);
}

} // namespace autopar
