#include "Division.h"

#include "autopar/Core/Executable.h"

namespace autopar::checkpoint {

/// A rank on another mesh verifies every piece that it touches, so pieces are kept small.
constexpr int64_t pieceBytes = int64_t{16} << 20;

/// Boxes that follow each other in the shard's dense array: runs of its first dimension above 1.
static std::vector<Shard> cut(const Shard &shard, int64_t width) {
  Shape shape = shard.getShape();
  int64_t bytes = shard.getNumElements() * width;
  if (bytes <= pieceBytes)
    return {shard};
  size_t dim = std::ranges::find_if(shape, [](int64_t size) { return size > 1; }) - shape.begin();
  int64_t rowsPerPiece = std::max<int64_t>(pieceBytes / (bytes / shape[dim]), 1);
  std::vector<Shard> boxes;
  int64_t room = 0;
  for (Interval rest : shard.dims[dim]) {
    while (rest.size() > 0) {
      if (room == 0) {
        boxes.emplace_back(shard).dims[dim].clear();
        room = rowsPerPiece;
      }
      int64_t count = std::min(room, rest.size());
      boxes.back().dims[dim].push_back({rest.begin, rest.begin + count});
      rest.begin += count;
      room -= count;
    }
  }
  return boxes;
}

std::string getFileName(int rank) { return "rank-" + std::to_string(rank) + ".safetensors"; }

Division divideState(const LoadedExecutable &executable, const Training &training,
                     const std::vector<bool> &differs) {
  const Mesh &mesh = executable.getMesh();
  Division division;
  division.assignments.resize(mesh.getNumRanks());
  std::vector<int64_t> burdens(mesh.getNumRanks());
  for (int index = 0; index < std::ssize(executable.getState()); ++index) {
    const TensorSpec &spec = executable.getState()[index];
    StoredTensor &tensor =
        division.tensors.emplace_back(StoredTensor{spec.names, spec.role, spec.dtype, spec.shape});
    tensor.slot = spec.slot;
    if (spec.owner >= 0)
      tensor.owner = executable.getState()[spec.owner].getName();
    if (differs[index]) {
      tensor.rows = Rows::Copies;
      tensor.shape.insert(tensor.shape.begin(), getGroupSize(training.localAxes));
    } else if (hasPartialSums(spec)) {
      tensor.rows = Rows::PartialSums;
    }

    std::map<Shard, std::vector<int>> holders;
    for (int rank = 0; rank < mesh.getNumRanks(); ++rank) {
      Shard shard = getShard(spec.layout, mesh, rank);
      if (int64_t replica = training.getReplica(rank); differs[index])
        shard.dims.insert(shard.dims.begin(), {Interval{replica, replica + 1}});
      if (shard.getNumElements() > 0)
        holders[std::move(shard)].push_back(rank);
    }
    int64_t width = getByteWidth(spec.dtype);
    for (const auto &[shard, ranks] : holders) {
      int64_t offset = 0;
      for (Shard &box : cut(shard, width)) {
        int writer = std::ranges::min(ranks, {}, [&](int rank) { return burdens[rank]; });
        int64_t bytes = box.getNumElements() * width;
        size_t piece = tensor.pieces.size();
        division.assignments[writer].push_back({index, piece, offset});
        tensor.pieces.push_back(
            {getFileName(writer), spec.getName() + "#" + std::to_string(piece), std::move(box)});
        burdens[writer] += bytes;
        offset += bytes;
      }
    }
  }
  return division;
}

} // namespace autopar::checkpoint
