#ifndef AUTOPAR_SHARDING_MESH_H
#define AUTOPAR_SHARDING_MESH_H

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace autopar {

class Shares;

/// A mesh axis or a part of one. A rank at `c` on the mesh axis is at `c / stride % size` on the
/// part. With tp=8, the parts are written `tp/4` (major), `tp/2%2` and `tp%2` (minor).
struct Axis {
  int index = 0;
  int64_t stride = 1;
  int64_t size = 1;
  /// The mesh axis's shares, if they differ. They apply to the whole axis: a part splits equally.
  const Shares *shares = nullptr;

  /// Another part of the same mesh axis.
  Axis getPart(int64_t partStride, int64_t partSize) const {
    return {index, partStride, partSize, shares};
  }
  /// Whether it splits by its shares.
  bool isUnequal() const;
  /// Where the piece of `count` elements at `position` begins. Position `size` gives `count`.
  int64_t getStart(int64_t count, int64_t position) const;
  /// False if a rank's positions on the two are independent, so that one layout may use both.
  bool overlaps(const Axis &other) const;
  auto operator<=>(const Axis &) const = default;
};
using Axes = std::vector<Axis>;

/// The number of positions on `axes` together.
int64_t getGroupSize(std::span<const Axis> axes);
/// Whether none of `axes` splits by its shares.
bool areEqual(std::span<const Axis> axes);
/// Whether `axes`, one after the other, cut `count` elements into pieces of one size, as they then
/// do with any multiple.
bool divideEvenly(std::span<const Axis> axes, int64_t count);
/// The largest of the pieces into which they cut `count` elements.
int64_t getLargestPiece(int64_t count, std::span<const Axis> axes);
bool overlap(std::span<const Axis> a, std::span<const Axis> b);
/// Sorts a set of axes and joins adjacent parts, so that equal sets compare equal.
Axes normalize(Axes axes);
/// The normalised union, or nothing if parts of one axis do not nest (`tp%2` and `tp%3`).
std::optional<Axes> unite(const Axes &a, const Axes &b);
/// The normalised parts of `a` that `b` does not overlap. A part that does not nest is dropped.
Axes subtract(const Axes &a, const Axes &b);

/// What an axis's name asks of the compiler.
/// The axis `micro` is time: its positions are the micro-batches of one rank.
enum class AxisRole : uint8_t { Plain, Data, Sharding, Pipeline, Context, Tensor, Expert, Time };
/// The role that an axis of this name has in any mesh.
AxisRole findRole(std::string_view name);

/// An ordered list of named axes, major first: the last varies fastest with the rank.
class Mesh {
public:
  static constexpr int maxRanks = 1 << 20;

  /// A mesh of one rank.
  Mesh() = default;
  /// Reads "dp=2,tp=4"; the empty string is one rank. Shares may stand for a size: "dp=3:1,tp=4".
  /// Throws Error.
  static Mesh parse(std::string_view text);
  /// The names and sizes, as a strategy's `mesh` has them.
  std::string str() const;
  /// The text that `parse` reads back as this mesh.
  std::string strWithShares() const;
  /// `relativeSizes` has a finite number above 0 for each position on the axis.
  void setShares(int index, std::span<const double> relativeSizes);
  /// This mesh with a time axis in front, so that its ranks keep their numbers at time 0. Throws
  /// Error.
  Mesh withTime(int64_t microBatches) const;

  int getNumRanks() const;
  int getNumAxes() const { return static_cast<int>(sizes.size()); }
  Axis getAxis(int index) const { return {index, 1, sizes[index], shares[index]}; }
  const std::string &getName(int index) const { return names[index]; }
  AxisRole getRole(int index) const { return roles[index]; }
  std::optional<Axis> findAxis(AxisRole role) const;

  /// Reads an axis or a part of one. An axis with a role answers to each of the role's
  /// spellings. Throws Error, suggesting the nearest name.
  Axis parseAxis(std::string_view text) const;
  std::string str(const Axis &axis) const;

  int64_t getCoordinate(int rank, const Axis &axis) const;
  /// The rank at `coordinate` on `axis` that is like `rank` in all else.
  int withCoordinate(int rank, const Axis &axis, int64_t coordinate) const;
  /// The position on `axes` together, with the first axis major.
  int64_t getIndex(int rank, std::span<const Axis> axes) const;
  /// The position on the pipeline axis; 0 if there is none.
  int getStage(int rank) const;
  /// The ranks that differ from `rank` only on `axes`, ordered with the first axis major.
  std::vector<int> getGroup(int rank, std::span<const Axis> axes) const;

private:
  /// The difference between ranks that are neighbours on `axis`.
  int64_t getRankStride(const Axis &axis) const;

  std::vector<std::string> names;
  std::vector<AxisRole> roles;
  std::vector<int64_t> sizes;
  std::vector<const Shares *> shares;
};

} // namespace autopar

#endif // AUTOPAR_SHARDING_MESH_H
