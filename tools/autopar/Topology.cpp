#include "autopar/Core/Topology.h"

#include "Command.h"
#include "Support/JsonText.h"
#include "autopar/Support/Text.h"
#include "llvm/Support/raw_ostream.h"

#include <climits>

namespace autopar {
namespace {

using Json = nlohmann::json;
using Names = std::vector<std::string>;

constexpr const char *checkAxes[] = {"dp", "sharding"};

struct Link {
  const char *key, *label;
  std::array<int, 2> Topology::Stage::*ranks;
};
constexpr Link links[] = {
    {"send_next", "send to next", &Topology::Stage::sendNext},
    {"receive_next", "receive from next", &Topology::Stage::receiveNext},
    {"send_previous", "send to previous", &Topology::Stage::sendPrevious},
    {"receive_previous", "receive from previous", &Topology::Stage::receivePrevious}};

std::string str(std::span<const int> ranks) {
  return "[" + joinWith(ranks, ",", [](int rank) { return std::to_string(rank); }) + "]";
}

void printRank(llvm::raw_ostream &out, const Topology &topology, int rank, const Names &fusions) {
  Topology::Stage stage = topology.getStage(rank);
  out << "rank: " << rank << '\n';
  for (const std::string &axes : fusions)
    out << "along " << axes << ": index " << topology.getIndex(rank, axes) << ", group "
        << str(topology.getGroup(rank, axes)) << ", first rank "
        << topology.getFirstRank(rank, axes) << '\n';
  out << "stage: " << stage.index << (stage.isFirst ? ", first" : "")
      << (stage.isLast ? ", last" : "") << "\nprevious stage: rank " << stage.previousRank
      << "\nnext stage: rank " << stage.nextRank << '\n';
  for (const Link &link : links)
    out << link.label << ": " << str(stage.*link.ranks) << '\n';
  for (const char *axis : checkAxes)
    out << "check group of " << axis << ": " << str(topology.getCheckGroup(rank, axis)) << '\n';
}

void printText(llvm::raw_ostream &out, const Topology &topology, std::optional<int> rank,
               const Names &fusions) {
  out << "mesh: " << topology.getMesh().str() << "\nworld size: " << topology.getNumRanks()
      << "\nparallel mode: " << topology.getParallelMode() << '\n';
  if (rank)
    return printRank(out, topology, *rank, fusions);
  for (const std::string &axes : fusions) {
    out << "groups along " << axes << ':';
    for (const std::vector<int> &group : topology.getGroups(axes))
      out << ' ' << str(group);
    out << '\n';
  }
}

Json describeRank(const Topology &topology, int rank, const Names &fusions) {
  Topology::Stage stage = topology.getStage(rank);
  Json along = Json::object(), checkGroups;
  for (const std::string &axes : fusions)
    along[axes] = {{"index", topology.getIndex(rank, axes)},
                   {"group", topology.getGroup(rank, axes)},
                   {"first_rank", topology.getFirstRank(rank, axes)}};
  for (const char *axis : checkAxes)
    checkGroups[axis] = topology.getCheckGroup(rank, axis);
  Json place{{"index", stage.index},
             {"is_first", stage.isFirst},
             {"is_last", stage.isLast},
             {"previous_rank", stage.previousRank},
             {"next_rank", stage.nextRank}};
  for (const Link &link : links)
    place[link.key] = stage.*link.ranks;
  return {{"rank", rank},
          {"along", std::move(along)},
          {"stage", std::move(place)},
          {"check_groups", std::move(checkGroups)}};
}

Json describeGroups(const Topology &topology, const Names &fusions) {
  Json groups = Json::object();
  for (const std::string &axes : fusions)
    groups[axes] = topology.getGroups(axes);
  return {{"groups", std::move(groups)}};
}

Json describe(const Topology &topology, std::optional<int> rank, const Names &fusions) {
  Json result = rank ? describeRank(topology, *rank, fusions) : describeGroups(topology, fusions);
  Json axes = Json::array();
  for (const std::string &name : topology.getNames())
    axes.push_back({{"name", name}, {"size", topology.getSize(name)}});
  result["mesh"] = topology.getMesh().str();
  result["world_size"] = topology.getNumRanks();
  result["parallel_mode"] = topology.getParallelMode();
  result["axes"] = std::move(axes);
  return result;
}

int runTopology(const Arguments &arguments) {
  Topology topology(Mesh::parse(arguments.getOperand()));
  Names fusions = arguments.has("--groups") ? arguments.getAll("--groups") : topology.getNames();
  std::optional<int> chosen = arguments.getCount("--rank", 0, INT_MAX);
  // The text is collected first, so that a refusal prints nothing but its message.
  std::string text;
  llvm::raw_string_ostream out(text);
  if (arguments.has("--json"))
    out << dumpJson(describe(topology, chosen, fusions)) << '\n';
  else
    printText(out, topology, chosen, fusions);
  writeOutput("-", text);
  return 0;
}

} // namespace

Command getTopologyCommand() {
  std::vector<Flag> flags = {{"--rank", "R", "Show one rank's place instead of all groups"},
                             {"--groups", "A+B",
                              "Show these axes, fused, instead of each; may be repeated",
                              Flag::Use::Repeated},
                             {"--json", "", "Print JSON"}};
  return {"topology", "Show the ranks and groups of a mesh", "MESH", flags, runTopology};
}

} // namespace autopar
