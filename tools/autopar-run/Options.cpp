#include "Options.h"

#include "Corpus.h"
#include "autopar/Runtime/Collectives/World.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>

namespace autopar::run {

using Names = std::vector<std::string>;

static void checkCombination(const Arguments &arguments) {
  auto has = [&](const std::string &name) { return arguments.has(name); };
  const Names data = {"--batches", "--samples", "--tokens"};
  const Names heldOut = {"--eval-batches", "--eval-samples", "--eval-tokens"};
  if (!has("--weights") && !has("--checkpoints"))
    throw Error("--weights is missing; see --help");
  if (std::ranges::none_of(data, has))
    throw Error("--batches is missing, or --samples or --tokens in its place; see --help");
  for (const Names &kinds : {data, heldOut})
    if (std::ranges::count_if(kinds, has) > 1)
      throw Error("give only one of " + listAlternatives(kinds));

  for (const std::string name : {"--lr", "--warmup", "--lr-decay", "--output", "--checkpoints",
                                 "--eval-batches", "--eval-samples", "--eval-tokens"})
    if (has("--evaluate") && has(name))
      throw Error(name + " has no meaning with --evaluate");

  auto require = [&](const Names &dependents, const Names &needed) {
    for (const std::string &name : dependents)
      if (has(name) && std::ranges::none_of(needed, has))
        throw Error(name + " has no meaning without " + listAlternatives(needed));
  };
  require({"--token-type", "--feed"}, {"--tokens", "--eval-tokens"});
  require({"--eval-every", "--eval-steps"}, heldOut);
  require(
      {"--checkpoint-every", "--keep-last", "--resume-from", "--allow-new-data", "--partial-load"},
      {"--checkpoints"});
  require({"--save-in-background"}, {"--checkpoint-every"});
  require({"--trace-skip", "--trace-steps"}, {"--trace"});
}

static std::map<std::string, Feed> readFeeds(const std::string &text) {
  std::map<std::string, Feed> feeds;
  for (std::string_view item : split(text, ',')) {
    std::vector<std::string_view> sides = split(item, '=');
    if (sides.size() != 2)
      throw Error("--feed has " + quote(item) + "; write NAME=WHAT, as in input_ids=ids");
    int feed =
        findChoice("--feed for " + quote(sides[0]), sides[1], {feedNames.begin(), feedNames.end()});
    if (!feeds.emplace(sides[0], static_cast<Feed>(feed)).second)
      throw Error("--feed names " + quote(sides[0]) + " twice");
  }
  return feeds;
}

static DataOptions readData(const Arguments &arguments, const std::string &prefix) {
  constexpr std::array<DLDataType, 4> types = {
      {{kDLUInt, 16, 1}, {kDLUInt, 32, 1}, {kDLInt, 32, 1}, {kDLInt, 64, 1}}};
  DataOptions data{
      .batches = arguments.getText(prefix + "batches"),
      .samples = arguments.getAll(prefix + "samples"),
      .tokens = withContext(prefix + "tokens",
                            [&] { return findTokenFiles(arguments.getAll(prefix + "tokens")); }),
      .feeds = readFeeds(arguments.getText("--feed")),
      .isHeldOut = prefix == "--eval-"};
  if (auto type = arguments.getChoice("--token-type", {"u16", "u32", "i32", "i64"}))
    data.tokenType = types[*type];
  return data;
}

static std::optional<double> readTimeout(const Arguments &arguments) {
  if (!arguments.has("--timeout"))
    return std::nullopt;
  std::string text = arguments.getText("--timeout");
  double seconds = parseInRange<double>(text, 0, INFINITY).value_or(0);
  if (seconds == 0)
    throw Error("--timeout is " + quote(text) +
                "; it must be a positive number of seconds, or inf");
  return seconds;
}

Options readOptions(const Arguments &arguments) {
  checkCombination(arguments);
  Options options{
      .executable = arguments.getOperand(),
      .weights = arguments.getText("--weights"),
      .output = arguments.getText("--output"),
      .onlyEvaluates = arguments.has("--evaluate"),
      .steps = arguments.getCount("--steps", 1),
      .data = readData(arguments, "--"),
      .heldOut = readData(arguments, "--eval-"),
      .shuffleSeed = arguments.getCount("--shuffle", 0, INT64_MAX),
      .evaluateEvery = arguments.getCount("--eval-every", 1),
      .evaluationSteps = arguments.getCount("--eval-steps", 1),
      .peakRate = arguments.getNumber("--lr"),
      .floorRate = arguments.getNumber("--min-lr").value_or(0),
      .decay = static_cast<Decay>(
          arguments.getChoice("--lr-decay", {"constant", "linear", "cosine"}).value_or(0)),
      .warmupSteps = arguments.getCount("--warmup", 0).value_or(0),
      .checkpoints = arguments.getText("--checkpoints"),
      .checkpointEvery = arguments.getCount("--checkpoint-every", 1),
      .resumeFrom = arguments.getCount("--resume-from", 0),
      .keepLast = static_cast<int>(arguments.getCount("--keep-last", 1, INT_MAX).value_or(0)),
      .savesInBackground = arguments.has("--save-in-background"),
      .allowsNewData = arguments.has("--allow-new-data"),
      .loadsPartially = arguments.has("--partial-load"),
      .format = static_cast<Format>(
          arguments.getChoice("--format", {"auto", "text", "json", "bar"}).value_or(0)),
      .log = arguments.getText("--log"),
      .logEvery = arguments.getCount("--log-every", 1).value_or(1),
      .trace = arguments.getText("--trace"),
  };
  options.traceSkip = arguments.getCount("--trace-skip", 0).value_or(options.traceSkip);
  options.traceSteps = arguments.getCount("--trace-steps", 1, 1000).value_or(options.traceSteps);
  if (arguments.has("--min-lr") && options.decay == Decay::Constant)
    throw Error("--min-lr has no meaning without --lr-decay linear or cosine");
  if (arguments.has("--log-every") && options.format == Format::Bar && options.log.empty())
    throw Error("--log-every has no meaning with --format bar, unless there is a --log");
  // Asking for fewer lines implies lines, and not a progress bar.
  if (arguments.has("--log-every") && options.format == Format::Auto && options.log.empty())
    options.format = Format::Text;

  const Names transports = {"threads", "mpi", "gloo", "nccl"};
  if (auto transport = arguments.getChoice("--transport", transports))
    options.transport = transports[*transport];
  options.mapping = arguments.getText("--mapping");
  options.timeoutSeconds = readTimeout(arguments);
  return options;
}

void fitToLauncher(Options &options, bool isForGpu, int numRanks) {
  if (options.transport.empty())
    options.transport = chooseTransport(numRanks, isForGpu);
  bool isOneOfSeveral = isForGpu ? numRanks > 1 : options.transport != "threads";
  // mpirun gives its processes a pseudo-terminal, even if its own output is a file.
  if (isOneOfSeveral && options.format == Format::Auto)
    options.format = Format::Text;
}

} // namespace autopar::run
