#include "autopar/Core/Topology.h"

#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <algorithm>

namespace autopar {

static void checkIndex(int index, int64_t size, std::string_view axes) {
  if (index < 0 || index >= size)
    throw Error("axis " + quote(axes) + " has no index " + std::to_string(index) +
                "; its indices are 0 to " + std::to_string(size - 1));
}

static std::vector<std::string_view> getAxisNames(const std::vector<Topology::AxisValue> &values) {
  std::vector<std::string_view> names(values.size());
  std::ranges::transform(values, names.begin(), &Topology::AxisValue::axis);
  return names;
}

Topology Topology::fromDegrees(const std::vector<AxisValue> &degrees) {
  const std::vector<std::string> order = {"dp", "pp", "sharding", "sep", "tp"};
  std::vector<const AxisValue *> given(order.size());
  for (const AxisValue &degree : degrees) {
    auto found = std::ranges::find(order, findRole(degree.axis), findRole);
    if (found == order.end())
      throw Error("there is no degree " + quote(degree.axis) +
                  ": use dp, pp, sharding, sep and tp, or write a mesh for other axes");
    const AxisValue *&slot = given[found - order.begin()];
    if (slot != nullptr)
      throw Error(quote(slot->axis) + " and " + quote(degree.axis) +
                  " are the same degree; give it once");
    slot = &degree;
  }
  std::string text;
  for (size_t i = 0; i < order.size(); ++i)
    text += (i == 0 ? "" : ",") + order[i] + "=" + std::to_string(given[i] ? given[i]->value : 1);
  return Topology(Mesh::parse(text));
}

Axis Topology::parseAxis(std::string_view name) const {
  // Every rank is at 0 on a part of size 1, whichever axis it is a part of.
  if (AxisRole role = findRole(name); role != AxisRole::Plain && !mesh.findAxis(role))
    return {.size = 1};
  return mesh.parseAxis(name);
}

Axes Topology::parseAxes(const std::vector<std::string_view> &names) const {
  Axes axes;
  for (std::string_view name : names) {
    Axis axis = parseAxis(name);
    for (size_t i = 0; i < axes.size(); ++i)
      if (axes[i].overlaps(axis))
        throw Error(quote(names[i]) + " and " + quote(name) + " overlap; name each axis once");
    axes.push_back(axis);
  }
  return axes;
}

Axes Topology::parseFused(std::string_view axes) const {
  std::vector<std::string_view> names = split(axes, '+');
  if (names.empty() || std::ranges::count(names, "") > 0)
    throw Error("expected an axis, or several as in 'dp+sep', but found " + quote(axes));
  return parseAxes(names);
}

void Topology::checkRank(int rank) const {
  if (rank < 0 || rank >= getNumRanks())
    throw Error("mesh " + quote(mesh.str()) + " has no rank " + std::to_string(rank) +
                "; its ranks are 0 to " + std::to_string(getNumRanks() - 1));
}

std::vector<std::string> Topology::getNames() const {
  std::vector<std::string> names(mesh.getNumAxes());
  for (int index = 0; index < mesh.getNumAxes(); ++index)
    names[index] = mesh.getName(index);
  return names;
}

int Topology::getSize(std::string_view axes) const {
  return static_cast<int>(getGroupSize(parseFused(axes)));
}

const char *Topology::getParallelMode() const {
  static constexpr std::pair<const char *, const char *> modes[] = {
      {"pp", "pipeline"}, {"tp", "tensor"}, {"sep", "context"}, {"sharding", "sharding"}};
  for (auto [axis, mode] : modes)
    if (getSize(axis) > 1)
      return mode;
  return "data";
}

int Topology::getRank(const std::vector<AxisValue> &coordinates) const {
  Axes given = parseAxes(getAxisNames(coordinates));
  for (int index = 0; index < mesh.getNumAxes(); ++index)
    if (Axes missing = subtract({mesh.getAxis(index)}, given); !missing.empty())
      throw Error("the coordinates lack axis " + quote(mesh.str(missing.front())) + " of mesh " +
                  quote(mesh.str()) + "; only an axis of size 1 may be left out");
  return withCoordinates(0, coordinates);
}

std::vector<int> Topology::getCoordinates(int rank) const {
  checkRank(rank);
  std::vector<int> coordinates(mesh.getNumAxes());
  for (int index = 0; index < mesh.getNumAxes(); ++index)
    coordinates[index] = static_cast<int>(mesh.getCoordinate(rank, mesh.getAxis(index)));
  return coordinates;
}

int Topology::withCoordinates(int rank, const std::vector<AxisValue> &coordinates) const {
  checkRank(rank);
  Axes axes = parseAxes(getAxisNames(coordinates));
  for (size_t i = 0; i < axes.size(); ++i) {
    checkIndex(coordinates[i].value, axes[i].size, coordinates[i].axis);
    rank = mesh.withCoordinate(rank, axes[i], coordinates[i].value);
  }
  return rank;
}

int Topology::getIndex(int rank, std::string_view axes) const {
  checkRank(rank);
  return static_cast<int>(mesh.getIndex(rank, parseFused(axes)));
}

std::vector<int> Topology::getRanksAt(std::string_view axes, int index) const {
  Axes fused = parseFused(axes);
  checkIndex(index, getGroupSize(fused), axes);
  std::vector<int> ranks;
  for (int rank = 0; rank < getNumRanks(); ++rank)
    if (mesh.getIndex(rank, fused) == index)
      ranks.push_back(rank);
  return ranks;
}

std::vector<std::vector<int>> Topology::getGroups(std::string_view axes) const {
  Axes fused = parseFused(axes);
  std::vector<std::vector<int>> groups;
  for (int first : getRanksAt(axes, 0))
    groups.push_back(getGroup(first, fused));
  return groups;
}

std::vector<int> Topology::getGroup(int rank, std::string_view axes) const {
  return getGroup(rank, parseFused(axes));
}

std::vector<int> Topology::getGroup(int rank, std::span<const Axis> axes) const {
  checkRank(rank);
  return mesh.getGroup(rank, axes);
}

int Topology::getFirstRank(int rank, std::string_view axes) const {
  return getGroup(rank, axes).front();
}

std::vector<int> Topology::getCheckGroup(int rank, std::string_view axes) const {
  return getRanksAt(axes, getIndex(rank, axes));
}

Topology::Stage Topology::getStage(int rank) const {
  int index = getIndex(rank, "pp");
  int count = getSize("pp");
  int previous = withCoordinates(rank, {{"pp", (index + count - 1) % count}});
  int next = withCoordinates(rank, {{"pp", (index + 1) % count}});
  return {.index = index,
          .isFirst = index == 0,
          .isLast = index == count - 1,
          .previousRank = previous,
          .nextRank = next,
          .sendNext = {rank, next},
          .receiveNext = {next, rank},
          .sendPrevious = {rank, previous},
          .receivePrevious = {previous, rank}};
}

} // namespace autopar
