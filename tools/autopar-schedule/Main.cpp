#include "Picture.h"
#include "autopar/Strategy/Strategy.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <algorithm>
#include <charconv>
#include <iostream>
#include <map>

using namespace autopar;

static constexpr std::string_view usage = R"(usage: autopar-schedule SCHEDULE [OPTION...]

Prints a pipeline schedule with its simulated time, bubble and peak of activations.
SCHEDULE is gpipe, 1f1b, interleaved, zb-h1 or zb-v. In the tables, F2.5 is the forward
task of chunk 2 on micro-batch 5; B is backward, and W the weights' gradients.

  --stages=N         2 or more; default 4
  --micro-batches=N  default 8
  --chunks=N         on each stage; default as in a strategy
  --costs=F,B,W      a stage's time for one micro-batch; default 1,1,1
  --svg              draw a picture instead
)";

using Options = std::map<std::string, std::string>;

template <typename T>
static T parseNumber(const std::string &option, std::string_view text, T lowest) {
  T value = 0;
  auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() ||
      !(value >= lowest && value <= 1e9))
    throw Error(option + " takes " + (std::is_integral_v<T> ? "a whole number" : "numbers") +
                " from " + std::to_string(static_cast<int>(lowest)) + " to 10^9, not " +
                quote(text));
  return value;
}

static ChunkCost parseCosts(std::string_view text) {
  std::vector<double> costs;
  for (std::string_view piece : split(text, ','))
    costs.push_back(parseNumber("--costs", piece, 0.0));
  if (costs.size() != 3)
    throw Error("--costs takes three numbers, as in 1,1.2,0.85, not " + quote(text));
  return {costs[0], costs[1], costs[2]};
}

/// Goes through a strategy, which has the defaults and the limits.
static Picture makePicture(ScheduleKind kind, const Options &options) {
  auto getCount = [&](const std::string &option, int lowest) {
    return parseNumber(option, options.at(option), lowest);
  };
  int stages = getCount("--stages", 2), microBatches = getCount("--micro-batches", 1);
  proto::Strategy strategy;
  strategy.set_mesh("pp=" + std::to_string(stages));
  strategy.set_micro_batches(microBatches);
  strategy.mutable_pipeline()->set_schedule(std::string(getName(kind)));
  if (options.contains("--chunks"))
    strategy.mutable_pipeline()->set_chunks(getCount("--chunks", 1));
  strategy = parseStrategy(printStrategy(strategy), "as a strategy");
  return {{kind, stages, static_cast<int>(strategy.pipeline().chunks())},
          microBatches,
          parseCosts(options.at("--costs"))};
}

static void run(std::span<const std::string> arguments) {
  const std::vector<std::string> valued = {"--stages", "--micro-batches", "--chunks", "--costs"};
  Options options = {{"--stages", "4"}, {"--micro-batches", "8"}, {"--costs", "1,1,1"}};
  std::vector<std::string> schedules;
  bool isSvg = false;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string &argument = arguments[i];
    std::string name = argument.substr(0, argument.find('='));
    if (argument == "--help" || argument == "-h") {
      std::cout << usage;
      return;
    }
    if (argument == "--svg")
      isSvg = true;
    else if (!argument.starts_with('-'))
      schedules.push_back(argument);
    else if (std::ranges::find(valued, name) == valued.end())
      throw Error("unknown option " + quote(argument) + "; see --help");
    else if (name != argument)
      options[name] = argument.substr(name.size() + 1);
    else
      options[name] = ++i < arguments.size() ? arguments[i] : "";
  }
  if (schedules.size() != 1)
    throw Error("name one schedule; see --help");
  Picture picture = makePicture(parseScheduleKind(schedules[0]), options);
  isSvg ? picture.printSvg(std::cout) : picture.printText(std::cout);
  if (!std::cout.flush())
    throw Error("cannot write the output");
}

int main(int argc, char **argv) {
  try {
    run(std::vector<std::string>(argv + 1, argv + argc));
    return 0;
  } catch (const Error &error) {
    std::cerr << "autopar-schedule: " << error.what() << "\n";
    return 1;
  }
}
