#include "autopar/Sharding/Mesh.h"

#include "autopar/Sharding/Shares.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Limits.h"
#include "autopar/Support/Text.h"

#include <algorithm>
#include <cctype>

namespace autopar {

AxisRole findRole(std::string_view name) {
  static constexpr std::pair<std::string_view, AxisRole> spellings[] = {
      {"dp", AxisRole::Data},       {"data", AxisRole::Data},    {"sharding", AxisRole::Sharding},
      {"fsdp", AxisRole::Sharding}, {"pp", AxisRole::Pipeline},  {"pipe", AxisRole::Pipeline},
      {"sep", AxisRole::Context},   {"cp", AxisRole::Context},   {"tp", AxisRole::Tensor},
      {"mp", AxisRole::Tensor},     {"model", AxisRole::Tensor}, {"ep", AxisRole::Expert},
      {"micro", AxisRole::Time}};
  for (const auto &[spelling, role] : spellings)
    if (std::ranges::equal(spelling, name, {}, {}, [](unsigned char c) { return std::tolower(c); }))
      return role;
  return AxisRole::Plain;
}

static bool isAxisName(std::string_view name) {
  return !name.empty() && std::isalpha(static_cast<unsigned char>(name.front())) &&
         std::ranges::all_of(name, [](unsigned char c) { return std::isalnum(c) || c == '_'; });
}

/// A whole number from 1 to the largest rank count.
static std::optional<int64_t> parseCount(std::string_view text) {
  return parseInRange<int64_t>(text, 1, Mesh::maxRanks);
}

/// Spaces may stand for the comma after a size, as in "dp=2 tp=4".
static std::string withCommas(std::string_view text) {
  std::string result;
  bool isInSize = false;
  for (char letter : text) {
    if (isInSize && std::isalpha(static_cast<unsigned char>(letter)) &&
        std::isspace(static_cast<unsigned char>(result.back())) && !trim(result).ends_with('=')) {
      result += ',';
      isInSize = false;
    }
    if (letter == '=' || letter == ',')
      isInSize = letter == '=';
    result += letter;
  }
  return result;
}

/// Reads "3:1". Returns no shares for any other text.
static std::vector<double> parseShares(std::string_view text) {
  std::vector<double> shares;
  for (std::string_view part : split(text, ':')) {
    std::optional<int64_t> weight = parseInRange<int64_t>(part, 1, Shares::mostWeight);
    if (!weight)
      return {};
    shares.push_back(static_cast<double>(*weight));
  }
  return shares.size() > 1 ? shares : std::vector<double>();
}

Mesh Mesh::parse(std::string_view text) {
  auto refuse = [&](const std::string &why) { return Error("mesh " + quote(text) + ": " + why); };
  Mesh mesh;
  int64_t ranks = 1;
  if (std::ranges::count(text, '=') > maxMeshAxes)
    throw refuse("has more than the limit of " + std::to_string(maxMeshAxes) + " axes");
  std::string entries = withCommas(text);
  for (std::string_view entry : split(entries, ',')) {
    std::vector<std::string_view> sides = split(entry, '=');
    if (sides.size() != 2)
      throw refuse("expected name=size, as in 'dp=2', but found " + quote(entry));
    std::string name =
        findRole(sides[0]) == AxisRole::Plain ? std::string(sides[0]) : toLower(sides[0]);
    if (!isAxisName(name))
      throw refuse(quote(name) + " is no axis name: use a letter, then letters, digits or '_'");
    for (const std::string &other : mesh.names) {
      if (other == name)
        throw refuse("axis " + quote(name) + " appears twice");
      if (findRole(name) != AxisRole::Plain && findRole(name) == findRole(other))
        throw refuse(quote(other) + " and " + quote(name) + " are two spellings of one axis");
    }
    std::vector<double> shares = parseShares(sides[1]);
    std::optional<int64_t> size = shares.empty() ? parseCount(sides[1]) : std::ssize(shares);
    if (!size)
      throw refuse("the size of axis " + quote(name) + " must be a whole number from 1 to " +
                   std::to_string(maxRanks) + ", not " + quote(sides[1]));
    ranks *= *size;
    if (ranks > maxRanks)
      throw refuse("has more than the limit of " + std::to_string(maxRanks) + " ranks");
    mesh.roles.push_back(findRole(name));
    mesh.names.push_back(std::move(name));
    mesh.sizes.push_back(*size);
    mesh.shares.push_back(shares.empty() ? nullptr : Shares::get(shares));
  }
  return mesh;
}

std::string Mesh::str() const {
  std::string text;
  for (int index = 0; index < getNumAxes(); ++index)
    text += (index == 0 ? "" : ",") + names[index] + "=" + std::to_string(sizes[index]);
  return text;
}

std::string Mesh::strWithShares() const {
  auto print = [](int64_t number) { return std::to_string(number); };
  std::string text;
  for (int index = 0; index < getNumAxes(); ++index)
    text += (index == 0 ? "" : ",") + names[index] + "=" +
            (shares[index] != nullptr ? joinWith(shares[index]->getWeights(), ":", print)
                                      : print(sizes[index]));
  return text;
}

void Mesh::setShares(int index, std::span<const double> relativeSizes) {
  shares[index] = Shares::get(relativeSizes);
}

Mesh Mesh::withTime(int64_t microBatches) const {
  if (findAxis(AxisRole::Time))
    throw Error("mesh " + quote(str()) + " already has the axis 'micro'");
  if (int64_t limit = maxRanks / getNumRanks(); microBatches < 1 || microBatches > limit)
    throw Error("mesh " + quote(str()) + " takes from 1 to " + std::to_string(limit) +
                " micro-batches, not " + std::to_string(microBatches));
  Mesh mesh = *this;
  mesh.names.insert(mesh.names.begin(), "micro");
  mesh.roles.insert(mesh.roles.begin(), AxisRole::Time);
  mesh.sizes.insert(mesh.sizes.begin(), microBatches);
  mesh.shares.insert(mesh.shares.begin(), nullptr);
  return mesh;
}

int Mesh::getNumRanks() const {
  int64_t ranks = 1;
  for (int64_t size : sizes)
    ranks *= size;
  return static_cast<int>(ranks);
}

std::optional<Axis> Mesh::findAxis(AxisRole role) const {
  for (int index = 0; index < getNumAxes(); ++index)
    if (getRole(index) == role)
      return getAxis(index);
  return std::nullopt;
}

Axis Mesh::parseAxis(std::string_view text) const {
  size_t percent = text.find('%');
  std::string_view head = text.substr(0, percent);
  size_t slash = head.find('/');
  std::string_view name = trim(head.substr(0, slash));

  std::optional<Axis> meshAxis;
  if (auto found = std::ranges::find(names, name); found != names.end())
    meshAxis = getAxis(static_cast<int>(found - names.begin()));
  else if (findRole(name) != AxisRole::Plain)
    meshAxis = findAxis(findRole(name));
  if (!meshAxis && names.empty())
    throw Error("unknown axis " + quote(name) + ": the mesh has no axes");
  if (!meshAxis)
    throw Error("unknown axis " + quote(name) + " in mesh " + quote(str()) + suggest(name, names));

  std::optional<int64_t> stride = 1;
  if (slash != std::string_view::npos)
    stride = parseCount(trim(head.substr(slash + 1)));
  if (stride && meshAxis->size % *stride == 0) {
    std::optional<int64_t> size = meshAxis->size / *stride;
    if (percent != std::string_view::npos)
      size = parseCount(trim(text.substr(percent + 1)));
    if (size && meshAxis->size % (*stride * *size) == 0)
      return meshAxis->getPart(*stride, *size);
  }
  throw Error(quote(text) + " is no part of axis " + quote(name) +
              ": in name/stride%size, stride times size must divide " +
              std::to_string(meshAxis->size));
}

std::string Mesh::str(const Axis &axis) const {
  std::string text = names[axis.index];
  if (axis.stride != 1)
    text += "/" + std::to_string(axis.stride);
  if (axis.stride * axis.size != sizes[axis.index])
    text += "%" + std::to_string(axis.size);
  return text;
}

int64_t Mesh::getRankStride(const Axis &axis) const {
  int64_t stride = axis.stride;
  for (int index = axis.index + 1; index < getNumAxes(); ++index)
    stride *= sizes[index];
  return stride;
}

int64_t Mesh::getCoordinate(int rank, const Axis &axis) const {
  return rank / getRankStride(axis) % axis.size;
}

int Mesh::withCoordinate(int rank, const Axis &axis, int64_t coordinate) const {
  return static_cast<int>(rank + (coordinate - getCoordinate(rank, axis)) * getRankStride(axis));
}

int64_t Mesh::getIndex(int rank, std::span<const Axis> axes) const {
  int64_t index = 0;
  for (const Axis &axis : axes)
    index = index * axis.size + getCoordinate(rank, axis);
  return index;
}

int Mesh::getStage(int rank) const {
  std::optional<Axis> pipeline = findAxis(AxisRole::Pipeline);
  return pipeline ? static_cast<int>(getCoordinate(rank, *pipeline)) : 0;
}

std::vector<int> Mesh::getGroup(int rank, std::span<const Axis> axes) const {
  std::vector<int> group = {rank};
  for (const Axis &axis : axes) {
    std::vector<int> wider;
    wider.reserve(group.size() * axis.size);
    for (int member : group)
      for (int64_t coordinate = 0; coordinate < axis.size; ++coordinate)
        wider.push_back(withCoordinate(member, axis, coordinate));
    group = std::move(wider);
  }
  return group;
}

} // namespace autopar
