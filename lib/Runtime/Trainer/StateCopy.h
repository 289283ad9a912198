#ifndef AUTOPAR_LIB_RUNTIME_TRAINER_STATECOPY_H
#define AUTOPAR_LIB_RUNTIME_TRAINER_STATECOPY_H

#include "Runtime/Checkpoint/Division.h"
#include "autopar/Runtime/Trainer/LocalRanks.h"

namespace autopar {

/// A piece's bytes in host memory, valid until the executor's next use.
const std::byte *readPiece(const LoadedExecutable &executable, const Executor &executor,
                           const checkpoint::Assignment &assignment, int64_t bytes);

/// Throws Error unless this node has the memory for the copies of all its ranks. The system would
/// grant it anyway, and then kill a process.
void requireRoomForCopies(const World &world, const checkpoint::Division &division);

/// The pieces that one rank writes, in host memory that no step touches.
class StateCopy {
public:
  StateCopy() = default;
  /// Throws Error if the system refuses the memory.
  StateCopy(const LoadedExecutable &executable, const Executor &executor,
            const checkpoint::Division &division);

  /// The piece of the rank's assignment `index`.
  const std::byte *getPiece(size_t index) const { return memory.get() + offsets[index]; }

private:
  std::shared_ptr<std::byte> memory;
  std::vector<int64_t> offsets;
};

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_TRAINER_STATECOPY_H
