// Answers the questions of bench/calibrate.py, each of which is a line of JSON. An answer that is a
// string is an error. A fit times one step under many constants, so compiling is a question apart.

#include "Compiler/Session.h"
#include "autopar/Core/File.h"
#include "autopar/Strategy/Strategy.h"
#include "autopar/Support/Error.h"

#include <iostream>
#include <nlohmann/json.hpp>
#include <numeric>

namespace autopar {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GpuConstants, intraLinkShare, interLinkShare, switchShare,
                                   scoreFlops, queryKeys, throttling, tileDepth, memoryShare,
                                   interference)

namespace {

using Json = nlohmann::json;

class Oracle {
public:
  Json answer(const Json &question) try {
    if (question.contains("compile"))
      return compile(question);
    if (!question.contains("cluster"))
      return fittedGpuConstants;
    Cluster cluster = parseCluster(question.at("cluster").dump(), "the cluster", DeviceTypes::Gpus);
    int numRanks = question.at("gpus");
    CostModel cost(cluster, numRanks, question.at("constants"));
    if (question.contains("step"))
      return predictStep(load(question.at("step")), cost, {}).seconds;
    if (question.contains("attention")) {
      double length = question.at("seq"), width = question.at("head_width");
      return cost.getSeconds(CostModel::Attention{proto::BF16, question.at("heads"), length, length,
                                                  width, width, /*isCausal=*/false,
                                                  question.at("attention") == "backward"});
    }
    std::vector<int> ranks(numRanks);
    std::iota(ranks.begin(), ranks.end(), 0);
    // A reduce-scatter takes as long as an all-gather.
    bool reduces = question.at("collective") == "all_reduce";
    return cost.getSeconds(reduces ? StepKind::AllReduce : StepKind::AllGather,
                           cost.getRoute(ranks), question.at("bytes"));
  } catch (const Error &error) {
    return error.what();
  }

private:
  /// Writes the executable without its kernels, and returns its predicted step.
  double compile(const Json &question) {
    if (std::string path = question.at("compile"); path != programPath) {
      program = readFile(path);
      session = std::make_unique<Session>(Source{program, path});
      programPath = path;
    }
    proto::Strategy strategy = parseStrategy(question.at("strategy").dump(), "the strategy");
    Lowered lowered =
        session->lower(session->settle(strategy).outcome.strategy, {.compilesKernels = false});
    lowered.executable.clear_report();
    writeFile(question.at("to"), lowered.executable.SerializeAsString());
    return lowered.outcome.time.seconds;
  }

  const proto::Executable &load(const std::string &path) {
    if (executables.size() == mostKept)
      executables.clear();
    auto [known, isNew] = executables.try_emplace(path);
    if (isNew && !known->second.ParseFromString(readFile(path)))
      throw Error(path + " is no executable");
    return known->second;
  }

  /// The fit's runs stay in memory, and the sweep's would not fit.
  static constexpr size_t mostKept = 64;
  std::string programPath, program;
  std::unique_ptr<Session> session;
  std::map<std::string, proto::Executable> executables;
};

} // namespace
} // namespace autopar

int main() try {
  autopar::Oracle oracle;
  for (std::string line; std::getline(std::cin, line);)
    std::cout << oracle.answer(nlohmann::json::parse(line)) << '\n' << std::flush;
  return 0;
} catch (const std::exception &error) {
  std::cerr << "predict-times: " << error.what() << '\n';
  return 1;
}
