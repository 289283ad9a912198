#include "StateCopy.h"

#include "autopar/Core/Executable.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Host.h"

#include <cstring>
#include <sys/mman.h>

namespace autopar {

/// Where each of a rank's pieces starts in its copy, and then the copy's size.
static std::vector<int64_t> layOutCopy(const checkpoint::Division &division, int rank) {
  std::vector<int64_t> offsets = {0};
  for (const checkpoint::Assignment &assignment : division.assignments[rank]) {
    const checkpoint::StoredTensor &tensor = division.tensors[assignment.tensor];
    offsets.push_back(offsets.back() + tensor.pieces[assignment.piece].box.getNumElements() *
                                           getByteWidth(tensor.dtype));
  }
  return offsets;
}

static Error describeLackOfMemory(int64_t bytes) {
  return Error("not enough memory for a copy of " + std::to_string(bytes >> 20) +
               " MiB of state, which a save in the background needs; a plain save needs none");
}

const std::byte *readPiece(const LoadedExecutable &executable, const Executor &executor,
                           const checkpoint::Assignment &assignment, int64_t bytes) {
  proto::Buffer part = executable.getProgram(executor.getRank()).state(assignment.tensor);
  part.set_offset(part.offset() + assignment.offset);
  part.set_bytes(bytes);
  return executor.read(part);
}

void requireRoomForCopies(const World &world, const checkpoint::Division &division) {
  int64_t bytes = 0;
  for (int rank : world.getRanksOnNode())
    bytes += layOutCopy(division, rank).back();
  try {
    requireHostMemory(bytes);
  } catch (const Error &) {
    throw describeLackOfMemory(bytes);
  }
}

StateCopy::StateCopy(const LoadedExecutable &executable, const Executor &executor,
                     const checkpoint::Division &division)
    : offsets(layOutCopy(division, executor.getRank())) {
  int64_t size = offsets.back();
  if (size == 0)
    return;
  void *start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED)
    throw describeLackOfMemory(size);
  memory.reset(static_cast<std::byte *>(start), [size](std::byte *base) { munmap(base, size); });
  // Page faults take most of the copy's time.
  madvise(start, size, MADV_HUGEPAGE);
  // A data loader's worker that is forked during the save would keep the copy for its whole life.
  madvise(start, size, MADV_DONTFORK);
  const std::vector<checkpoint::Assignment> &own = division.assignments[executor.getRank()];
  for (size_t i = 0; i < own.size(); ++i) {
    int64_t bytes = offsets[i + 1] - offsets[i];
    std::memcpy(memory.get() + offsets[i], readPiece(executable, executor, own[i], bytes), bytes);
  }
}

} // namespace autopar
