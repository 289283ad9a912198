#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_HOSTGATHER_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_HOSTGATHER_H

#include "CommStream.h"
#include "Communicator.h"

namespace autopar::nccl {

/// Gathers the hosts' strings through NCCL, in pieces that pass through preallocated buffers.
class HostGather {
public:
  /// `everyone` has the `ranks`, in their order, and this one at `position`.
  HostGather(const CommStream &commStream, Communicator &everyone, Watchdog &watchdog,
             const std::vector<int> &ranks, int position);
  ~HostGather() { commStream.drain(); }

  // These return what each rank passes. All ranks call them together. They throw Error, naming
  // `purpose`.

  /// The result is valid until the next call.
  std::span<const int64_t> gatherNumbers(int64_t own, std::string_view purpose);
  /// `sizes` is what `gatherNumbers` has just given for the size of `own`.
  std::vector<std::string> gatherBytes(std::string_view own, std::span<const int64_t> sizes);

private:
  /// Leaves `bytes` of each rank, the first of which are its `own`, side by side in `pinned`.
  void gatherPieces(std::string_view own, size_t bytes);

  const CommStream &commStream;
  Communicator &everyone;
  Watchdog &watchdog;
  Wait wait;
  size_t numRanks, position, pieceBytes;
  std::shared_ptr<std::byte> pinned, onGpu;
  std::vector<int64_t> numbers;
};

} // namespace autopar::nccl

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_HOSTGATHER_H
