// An input is a mesh on the first line, and a layout after it.

#include "Harness.h"
#include "autopar/Sharding/Shard.h"
#include "autopar/Support/Error.h"

#include <algorithm>

namespace autopar::fuzz {

/// A shard lists its intervals, so only that of a small tensor is quick to make.
static void checkShard(const Layout &layout, const Mesh &mesh, int rank) {
  Shape shape = layout.getShape();
  for (const DimLayout &dim : layout.dims)
    if (std::ranges::any_of(dim.factors, [](const Factor &own) { return own.size > 4096; }) ||
        dim.getSize() > 4096)
      return;
  Shard shard = getShard(layout, mesh, rank);
  for (size_t dim = 0; dim < shard.dims.size(); ++dim) {
    int64_t end = 0;
    for (const Interval &interval : shard.dims[dim]) {
      require(end <= interval.begin && interval.begin <= interval.end && interval.end <= shape[dim],
              "a shard's intervals ascend inside the tensor");
      end = interval.end;
    }
  }
}

void readInput(std::string_view bytes) {
  size_t end = std::min(bytes.find('\n'), bytes.size());
  Mesh mesh = Mesh::parse(bytes.substr(0, end));
  Layout layout = Layout::parse(bytes.substr(end), mesh);
  try {
    require(Mesh::parse(mesh.str()).str() == mesh.str(), "a printed mesh reads back");
    require(Layout::parse(layout.str(mesh), mesh) == layout, "a printed layout reads back");
    checkShard(layout, mesh, mesh.getNumRanks() - 1);
  } catch (const Error &error) {
    require(false, error.what());
  }
}

} // namespace autopar::fuzz
