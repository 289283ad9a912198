#ifndef AUTOPAR_TOOLS_RUN_OPTIONS_H
#define AUTOPAR_TOOLS_RUN_OPTIONS_H

#include "CommandLine.h"
#include "LearningRate.h"
#include "Reporter.h"

#include <array>
#include <dlpack/dlpack.h>

namespace autopar::run {

/// What an input gets for each window of a token file.
enum class Feed : uint8_t { Ids, Next, Positions, Ones, Zeros };
inline constexpr std::array feedNames = {"ids", "next", "positions", "ones", "zeros"};

/// At most one of the three kinds of files is given.
struct DataOptions {
  std::string batches;
  /// Each a safetensors file, "NAME=FILE.npy" or "NAME.npy".
  std::vector<std::string> samples;
  /// The files of a corpus, with folders and patterns expanded.
  std::vector<std::string> tokens;
  std::optional<DLDataType> tokenType;
  /// The feed of each input, by name.
  std::map<std::string, Feed> feeds;
  /// Held-out data need not fill a batch.
  bool isHeldOut = false;

  bool isGiven() const { return !batches.empty() || !samples.empty() || !tokens.empty(); }
};

/// The command line, as docs/autopar-run.md describes it. An absent path is empty.
struct Options {
  std::string executable, weights, output;
  bool onlyEvaluates = false;
  std::optional<int64_t> steps;

  DataOptions data, heldOut;
  std::optional<uint64_t> shuffleSeed;
  std::optional<int64_t> evaluateEvery, evaluationSteps;

  std::optional<double> peakRate;
  double floorRate = 0;
  Decay decay = Decay::Constant;
  int64_t warmupSteps = 0;

  std::string checkpoints;
  std::optional<int64_t> checkpointEvery, resumeFrom;
  int keepLast = 0;
  bool savesInBackground = false, allowsNewData = false, loadsPartially = false;

  Format format = Format::Auto;
  std::string log;
  int64_t logEvery = 1;

  std::string trace;
  int64_t traceSkip = 0, traceSteps = 3;

  /// Empty for the executable's default.
  std::string transport;
  std::string mapping;
  std::optional<double> timeoutSeconds;
};

/// Throws Error, naming a flag that is missing, has a bad value or cannot apply.
Options readOptions(const Arguments &arguments);

/// Settles what depends on how the executable's processes are started. Throws Error if a launcher
/// has started several that would not be one job.
void fitToLauncher(Options &options, bool isForGpu, int numRanks);

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_OPTIONS_H
