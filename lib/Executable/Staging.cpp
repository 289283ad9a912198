// Bounds, from layouts alone, the staging memory that Runtime/Collectives/Nccl/Lowering.cpp derives
// from a rank's shards.

#include "autopar/Executable/Staging.h"

#include "Sharding/Cut.h"
#include "Sharding/Factor.h"
#include "autopar/Core/Executable.h"
#include "autopar/Executable/Walk.h"

#include <algorithm>

namespace autopar {

int64_t getStagingBytes(const proto::Collective &collective, const Mesh &mesh) {
  bool hasSource = collective.source().bytes() > 0, hasTarget = collective.target().bytes() > 0;
  if (!hasSource && !hasTarget)
    return 0;
  Layout source = Layout::parse(collective.source_layout(), mesh);
  Layout target = Layout::parse(collective.target_layout(), mesh);
  int64_t width = getByteWidth(collective.dtype());
  // NCCL has no 16-bit integers, so they are reduced as 32-bit ones.
  bool widens = collective.dtype() == proto::I16 || collective.dtype() == proto::U16;
  auto pad = [](const Layout &full, const Layout &pieces, int64_t width, bool isForced) {
    Cut cut = getCut(full, pieces);
    if (cut.isRegular && cut.repeats <= mostRepeatsInPlace && cut.isEven && !isForced)
      return int64_t{0};
    return getGroupSize(cut.axes) *
           getLargestPiece(countLargestShard(pieces) * width, stagingAlignment) * stagingAlignment;
  };
  auto pack = [&](const Layout &own, const Layout &other) {
    return getCut(own, other).isContiguous() ? 0 : countLargestShard(own) * width;
  };

  switch (collective.kind()) {
  case proto::Collective::ALL_REDUCE:
    return widens ? countLargestShard(source) * 4 : 0;
  case proto::Collective::ALL_GATHER:
    return pad(target, source, width, /*isForced=*/false);
  case proto::Collective::REDUCE_SCATTER:
    return pad(source, target, widens ? 4 : width, /*isForced=*/widens);
  case proto::Collective::PERMUTE:
    return 0;
  default:
    return (hasSource ? pack(source, target) : 0) + (hasTarget ? pack(target, source) : 0);
  }
}

int64_t getMixedStagingBytes(const proto::Collective &collective, const Mesh &mesh, bool isOnGpu,
                             int64_t numOwn) {
  bool gathers = collective.kind() == proto::Collective::ALL_GATHER;
  std::optional<Axis> data = mesh.findAxis(AxisRole::Data);
  if (!data || (!gathers && collective.kind() != proto::Collective::REDUCE_SCATTER))
    return 0;
  Layout source = Layout::parse(collective.source_layout(), mesh);
  Layout target = Layout::parse(collective.target_layout(), mesh);
  Cut cut = gathers ? getCut(target, source) : getCut(source, target);
  if (!overlap(cut.axes, {{*data}}) || (numOwn == 1 && subtract(cut.axes, {*data}).empty()))
    return 0;
  // The GPUs pass an all-gather's pieces on as messages, which they pack unless each is one run.
  if (gathers)
    return isOnGpu && !cut.isContiguous() ? collective.target().bytes() : 0;
  int64_t bytes = collective.source().bytes();
  return getSumOffset(collective.dtype(), bytes, isOnGpu) + bytes;
}

int64_t getStagingBytes(const proto::Executable &executable, const proto::Program &program) {
  // A layout without the time axis has the same shards on this mesh.
  Mesh timed = Mesh::parse(executable.mesh()).withTime(std::max(executable.micro_batches(), 1));
  bool isOnGpu = !program.uses_cpu_kernels();
  int64_t numOwn = std::ranges::count(executable.strategy().target(), isOnGpu ? "cuda" : "cpu");
  int64_t bytes = 0;
  for (const proto::Entry &entry : program.entries())
    forEachInstruction(entry, [&](const proto::Instruction &instruction, int64_t) {
      if (instruction.has_start() && isOnGpu)
        bytes = std::max(bytes, getStagingBytes(instruction.start(), timed));
      if (instruction.has_start() && isMixed(executable))
        bytes = std::max(bytes, getMixedStagingBytes(instruction.start(), timed, isOnGpu, numOwn));
    });
  return bytes;
}

} // namespace autopar
