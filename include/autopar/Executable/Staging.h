#ifndef AUTOPAR_EXECUTABLE_STAGING_H
#define AUTOPAR_EXECUTABLE_STAGING_H

#include "autopar/Sharding/Mesh.h"
#include "autopar/executable.pb.h"

namespace autopar {

/// An all-gather or reduce-scatter whose parts alternate up to this many times, as a sequence's do
/// in each sample, is that many calls of NCCL in one group, and needs no staging.
constexpr int64_t mostRepeatsInPlace = 32;

/// Padded pieces are multiples of this many bytes, because NCCL is slower on other sizes.
inline constexpr int64_t stagingAlignment = 16;

/// The most memory in which any rank packs and pads the collective on a GPU. `mesh` is the one that
/// its layouts are on. Throws Error if they are malformed.
int64_t getStagingBytes(const proto::Collective &collective, const Mesh &mesh);

/// Where a rank stages the `bytes` that its own kind of device adds up for a reduce-scatter with
/// the other kind. It is behind the 32-bit copy in which NCCL reduces 16-bit integers.
inline int64_t getSumOffset(proto::DType dtype, int64_t bytes, bool isOnGpu) {
  return isOnGpu && (dtype == proto::I16 || dtype == proto::U16) ? 2 * bytes : 0;
}

/// The memory that a rank needs if the collective's group has both CPUs and GPUs. `numOwn`
/// positions on the axis dp are of the rank's kind.
int64_t getMixedStagingBytes(const proto::Collective &collective, const Mesh &mesh, bool isOnGpu,
                             int64_t numOwn);

/// Program.staging_bytes: the most that one collective needs, since they take turns. The program
/// need not be unrolled. Reads layouts alone, so its time does not grow with the number of ranks.
int64_t getStagingBytes(const proto::Executable &executable, const proto::Program &program);

} // namespace autopar

#endif // AUTOPAR_EXECUTABLE_STAGING_H
