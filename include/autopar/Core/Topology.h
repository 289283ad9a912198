#ifndef AUTOPAR_CORE_TOPOLOGY_H
#define AUTOPAR_CORE_TOPOLOGY_H

#include "autopar/Sharding/Mesh.h"

#include <array>

namespace autopar {

/// The coordinates of the ranks on a mesh, and the groups that they form.
///
/// An axis answers to each spelling of its role, and a role that the mesh lacks is an axis of size
/// 1. A parameter called `axes` also takes several fused, "dp+sep", of which the first is major.
/// Every query throws Error for an unknown axis, and for a rank or an index out of range.
class Topology {
public:
  /// An axis with a coordinate on it, or with its degree.
  struct AxisValue {
    std::string_view axis;
    int value = 0;
  };

  /// A rank's place in its pipeline. The last stage's next is the first, as interleaving needs.
  struct Stage {
    int index = 0;
    bool isFirst = true, isLast = true;
    int previousRank = 0, nextRank = 0;
    /// The two-rank groups, sender first. So a rank's `sendNext` is the next's `receivePrevious`.
    std::array<int, 2> sendNext{}, receiveNext{}, sendPrevious{}, receivePrevious{};
  };

  explicit Topology(Mesh mesh) : mesh(std::move(mesh)) {}
  /// Builds the mesh dp, pp, sharding, sep, tp, whatever the order of `degrees`. A degree that is
  /// left out is 1.
  static Topology fromDegrees(const std::vector<AxisValue> &degrees);

  const Mesh &getMesh() const { return mesh; }
  int getNumRanks() const { return mesh.getNumRanks(); }
  std::vector<std::string> getNames() const;
  int getSize(std::string_view axes) const;
  /// The first of "pipeline", "tensor", "context" and "sharding" whose axis is above 1, or "data".
  const char *getParallelMode() const;

  /// The rank at `coordinates`, which may leave out only axes of size 1.
  int getRank(const std::vector<AxisValue> &coordinates) const;
  /// The rank's coordinates, in the order of getNames.
  std::vector<int> getCoordinates(int rank) const;
  /// The rank at `coordinates` that is like `rank` on the other axes.
  int withCoordinates(int rank, const std::vector<AxisValue> &coordinates) const;

  /// The ranks at one index, ascending.
  std::vector<int> getRanksAt(std::string_view axes, int index) const;
  /// All groups along `axes`, ordered by their first ranks. Every rank is in one.
  std::vector<std::vector<int>> getGroups(std::string_view axes) const;

  /// The ranks that differ from `rank` only on `axes`, ordered by their index.
  std::vector<int> getGroup(int rank, std::string_view axes) const;
  /// The same, for parsed axes that belong to the mesh and do not overlap.
  std::vector<int> getGroup(int rank, std::span<const Axis> axes) const;
  /// The rank's position in its group.
  int getIndex(int rank, std::string_view axes) const;
  int getFirstRank(int rank, std::string_view axes) const;
  /// The ranks that share `rank`'s index. For "dp" they hold one replica together, so it is they
  /// that an overflow check or a gradient's norm spans.
  std::vector<int> getCheckGroup(int rank, std::string_view axes = "dp") const;
  Stage getStage(int rank) const;

private:
  Axis parseAxis(std::string_view name) const;
  Axes parseAxes(const std::vector<std::string_view> &names) const;
  Axes parseFused(std::string_view axes) const;
  void checkRank(int rank) const;

  Mesh mesh;
};

} // namespace autopar

#endif // AUTOPAR_CORE_TOPOLOGY_H
