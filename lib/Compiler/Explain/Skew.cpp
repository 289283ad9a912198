#include "Skew.h"

#include "Planner/Collectives.h"
#include "autopar/Executable/Walk.h"
#include "autopar/Planner/StepTime.h"
#include "autopar/Sharding/Mesh.h"

namespace autopar {

/// The bytes of the collectives that gather the tokens of a layer's ranks, and return their
/// results.
static double countExpertTraffic(const proto::ProgramReport &report,
                                 const proto::ExpertsReport &layer) {
  double bytes = 0;
  for (const proto::CollectiveReport &collective : report.collectives())
    if (collective.module() == layer.module() && collective.axes_size() == 1 &&
        findRole(collective.axes(0)) == AxisRole::Expert)
      bytes += collective.count() * static_cast<double>(collective.bytes());
  return bytes;
}

/// The `location` of the layer's instructions.
static std::string getLocation(const proto::ExpertsReport &layer) {
  if (layer.module().empty())
    return layer.source();
  return layer.source() + (layer.source().empty() ? "'" : " in '") + layer.module() + "'";
}

void describeSkew(const proto::Executable &executable, const CostModel &cost, nlohmann::json &all) {
  double mostDoubled = 0, mostWorst = 0;
  for (int number = 0; number < executable.programs_size(); ++number) {
    const proto::ProgramReport &report = executable.report().programs(number);
    if (report.experts().empty())
      continue;
    std::map<std::string, double> secondsAt;
    CostModel own = cost.onRank(report.ranks(0));
    forEachInstruction(*findStep(executable.programs(number)),
                       [&](const proto::Instruction &instruction, int64_t times) {
                         secondsAt[instruction.location()] +=
                             static_cast<double>(times) * getWorkSeconds(instruction, own);
                       });
    double doubled = 0, worst = 0;
    for (int index = 0; const proto::ExpertsReport &layer : report.experts()) {
      double seconds = secondsAt[getLocation(layer)];
      // The time grows with the rows, and the other ranks wait for it.
      double excess = static_cast<double>(layer.worst_rows()) /
                          static_cast<double>(std::max<int64_t>(layer.even_rows(), 1)) -
                      1;
      double ifDoubled = seconds * std::clamp(excess, 0.0, 1.0),
             atWorst = seconds * std::max(excess, 0.0);
      all["programs"][number]["experts"][index++].update(
          {{"bytes", countExpertTraffic(report, layer)},
           {"seconds", seconds},
           {"doubled_seconds", ifDoubled},
           {"worst_seconds", atWorst}});
      doubled += ifDoubled;
      worst += atWorst;
    }
    mostDoubled = std::max(mostDoubled, doubled);
    mostWorst = std::max(mostWorst, worst);
  }
  if (mostWorst > 0)
    all["skew"] = {{"doubled_seconds", mostDoubled}, {"worst_seconds", mostWorst}};
}

} // namespace autopar
