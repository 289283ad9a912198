#include "autopar-c/Topology.h"
#include "Support.h"
#include "autopar/Core/Topology.h"

#include <algorithm>

using namespace autopar;
using namespace autopar::capi;

struct AutoparTopology {
  explicit AutoparTopology(Topology source)
      : topology(std::move(source)), mesh(topology.getMesh().str()) {
    for (int index = 0; index < topology.getMesh().getNumAxes(); ++index)
      names.push_back(topology.getMesh().getName(index).c_str());
  }

  Topology topology;
  std::string mesh;
  std::vector<const char *> names;
};

static const Topology &unwrap(const AutoparTopology *topology) {
  return require(topology, "the topology")->topology;
}

static std::string_view getAxes(const char *axes) { return require(axes, "an axis's name"); }

static std::vector<Topology::AxisValue> getValues(const AutoparAxisValue *values, size_t count) {
  std::vector<Topology::AxisValue> list(count);
  for (size_t i = 0; i < count; ++i)
    list[i] = {getAxes(require(values, "the list of axes")[i].axis), values[i].value};
  return list;
}

static void store(int value, int *result) { *require(result, "the result") = value; }

static void store(const std::vector<int> &list, int *array, size_t capacity) {
  std::ranges::copy(list, requireRoom(array, capacity, list.size()));
}

AutoparStatus autoparTopologyCreate(const char *mesh, AutoparTopology **topology) {
  return createObject(topology, "the topology", [&] {
    return new AutoparTopology(Topology(Mesh::parse(require(mesh, "the mesh"))));
  });
}

AutoparStatus autoparTopologyCreateFromDegrees(const AutoparAxisValue *degrees, size_t count,
                                               AutoparTopology **topology) {
  return createObject(topology, "the topology", [&] {
    return new AutoparTopology(Topology::fromDegrees(getValues(degrees, count)));
  });
}

void autoparTopologyDestroy(AutoparTopology *topology) { delete topology; }

const char *autoparTopologyMesh(const AutoparTopology *topology) {
  return topology != nullptr ? topology->mesh.c_str() : "";
}

const char *const *autoparTopologyNames(const AutoparTopology *topology, size_t *count) {
  using List = std::span<const char *const>;
  return expose(topology != nullptr ? List(topology->names) : List(), count);
}

const char *autoparTopologyParallelMode(const AutoparTopology *topology) {
  return topology != nullptr ? topology->topology.getParallelMode() : "";
}

int autoparTopologyNumRanks(const AutoparTopology *topology) {
  return topology != nullptr ? topology->topology.getNumRanks() : 0;
}

AutoparStatus autoparTopologySize(const AutoparTopology *topology, const char *axes, int *size) {
  return guard([&] { store(unwrap(topology).getSize(getAxes(axes)), size); });
}

AutoparStatus autoparTopologyRank(const AutoparTopology *topology,
                                  const AutoparAxisValue *coordinates, size_t count, int *rank) {
  return guard([&] { store(unwrap(topology).getRank(getValues(coordinates, count)), rank); });
}

AutoparStatus autoparTopologyWithCoordinates(const AutoparTopology *topology, int rank,
                                             const AutoparAxisValue *coordinates, size_t count,
                                             int *result) {
  return guard([&] {
    store(unwrap(topology).withCoordinates(rank, getValues(coordinates, count)), result);
  });
}

AutoparStatus autoparTopologyCoordinates(const AutoparTopology *topology, int rank,
                                         int *coordinates, size_t capacity) {
  return guard([&] { store(unwrap(topology).getCoordinates(rank), coordinates, capacity); });
}

AutoparStatus autoparTopologyIndex(const AutoparTopology *topology, int rank, const char *axes,
                                   int *index) {
  return guard([&] { store(unwrap(topology).getIndex(rank, getAxes(axes)), index); });
}

AutoparStatus autoparTopologyStage(const AutoparTopology *topology, int rank, AutoparStage *stage) {
  return guard([&] {
    Topology::Stage found = unwrap(topology).getStage(rank);
    *require(stage, "the stage") = {found.index, found.isFirst, found.isLast, found.previousRank,
                                    found.nextRank};
    std::ranges::copy(found.sendNext, stage->sendNext);
    std::ranges::copy(found.receiveNext, stage->receiveNext);
    std::ranges::copy(found.sendPrevious, stage->sendPrevious);
    std::ranges::copy(found.receivePrevious, stage->receivePrevious);
  });
}

AutoparStatus autoparTopologyGroup(const AutoparTopology *topology, int rank, const char *axes,
                                   int *ranks, size_t capacity) {
  return guard([&] { store(unwrap(topology).getGroup(rank, getAxes(axes)), ranks, capacity); });
}

AutoparStatus autoparTopologyGroups(const AutoparTopology *topology, const char *axes, int *ranks,
                                    size_t capacity) {
  return guard([&] {
    int *next = requireRoom(ranks, capacity, unwrap(topology).getNumRanks());
    for (const std::vector<int> &group : unwrap(topology).getGroups(getAxes(axes)))
      next = std::ranges::copy(group, next).out;
  });
}

AutoparStatus autoparTopologyRanksAt(const AutoparTopology *topology, const char *axes, int index,
                                     int *ranks, size_t capacity) {
  return guard([&] { store(unwrap(topology).getRanksAt(getAxes(axes), index), ranks, capacity); });
}

AutoparStatus autoparTopologyCheckGroup(const AutoparTopology *topology, int rank, const char *axes,
                                        int *ranks, size_t capacity) {
  return guard(
      [&] { store(unwrap(topology).getCheckGroup(rank, getAxes(axes)), ranks, capacity); });
}
