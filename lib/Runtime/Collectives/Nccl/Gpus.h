#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_GPUS_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_GPUS_H

#include <span>
#include <string>
#include <vector>

namespace autopar::nccl {

inline constexpr size_t uuidBytes = 16;

/// Gives each rank a GPU of its own, as a position in the list that it sees. A list is UUIDs, one
/// after another, and the ranks that see the same one take its GPUs in turn. Throws Error.
std::vector<int> assignGpus(std::span<const std::string> lists);

} // namespace autopar::nccl

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_GPUS_H
