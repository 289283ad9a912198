#include "CommandLine.h"
#include "Picture.h"
#include "autopar/Strategy/Strategy.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <iostream>

using namespace autopar;

static constexpr const char *description =
    R"(Prints a pipeline schedule with its simulated time, bubble and peak of activations.
SCHEDULE is gpipe, 1f1b, interleaved, zb-h1 or zb-v. In the tables, F2.5 is the forward
task of chunk 2 on micro-batch 5; B is backward, and W the weights' gradients.
)";

static constexpr int largestNumber = 1'000'000'000;

static ChunkCost parseCosts(std::string_view text) {
  std::vector<double> costs;
  for (std::string_view piece : split(text, ',')) {
    std::optional<double> cost = parseInRange<double>(piece, 0, largestNumber);
    if (!cost)
      throw Error("--costs takes numbers from 0 to 10^9, not " + quote(piece));
    costs.push_back(*cost);
  }
  if (costs.size() != 3)
    throw Error("--costs takes three numbers, as in 1,1.2,0.85, not " + quote(text));
  return {costs[0], costs[1], costs[2]};
}

/// Goes through a strategy, which has the defaults and the limits.
static int printSchedule(const Arguments &arguments) {
  ScheduleKind kind = parseScheduleKind(arguments.getOperand());
  auto stages = static_cast<int>(arguments.getCount("--stages", 2, largestNumber).value_or(4));
  proto::Strategy strategy;
  strategy.set_mesh("pp=" + std::to_string(stages));
  strategy.set_micro_batches(arguments.getCount("--micro-batches", 1).value_or(8));
  strategy.mutable_pipeline()->set_schedule(std::string(getName(kind)));
  if (std::optional<int64_t> chunks = arguments.getCount("--chunks", 1))
    strategy.mutable_pipeline()->set_chunks(*chunks);
  strategy = parseStrategy(printStrategy(strategy), "as a strategy");
  Picture picture({kind, stages, static_cast<int>(strategy.pipeline().chunks())},
                  static_cast<int>(strategy.micro_batches()),
                  parseCosts(arguments.getText("--costs", "1,1,1")));
  arguments.has("--svg") ? picture.printSvg(std::cout) : picture.printText(std::cout);
  return 0;
}

int main(int argc, char **argv) {
  std::vector<Flag> flags = {
      {"--stages", "N", "2 or more; default: 4"},
      {"--micro-batches", "N", "Default: 8"},
      {"--chunks", "N", "The chunks on each stage; default: as in a strategy"},
      {"--costs", "F,B,W", "A stage's time for one micro-batch; default: 1,1,1"},
      {"--svg", "", "Draw a picture instead"}};
  return runTool({"autopar-schedule", description, "SCHEDULE", flags, printSchedule}, argc, argv);
}
