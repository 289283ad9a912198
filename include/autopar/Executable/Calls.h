#ifndef AUTOPAR_EXECUTABLE_CALLS_H
#define AUTOPAR_EXECUTABLE_CALLS_H

#include "autopar/Sharding/Mesh.h"
#include "autopar/executable.pb.h"

#include <array>
#include <vector>

namespace autopar {

/// Most of cuBLASLt's kernels put the batch on the third dimension of their grid.
constexpr int64_t largestBatch = 65535;

struct MatmulBatch {
  int64_t size;
  /// Those of the left operand, the right operand and the result.
  std::array<int64_t, 3> strides;
};

/// A matmul's batch, with its dimensions merged where all three tensors allow it. The largest comes
/// last, and a call of cuBLASLt covers only that one.
std::vector<MatmulBatch> mergeBatch(const proto::Matmul &matmul);

struct CallCounts {
  int64_t launches = 0, collectives = 0;
  /// What kernels, copies and fills read and write.
  double kernelBytes = 0;
};

/// What the runtime issues for one run of an entry, given cuDNN's attention and cuBLASLt's
/// epilogues and grouped matmuls. `mesh` has the time axis.
CallCounts countCalls(const proto::Entry &entry, const Mesh &mesh, bool isForGpu);

} // namespace autopar

#endif // AUTOPAR_EXECUTABLE_CALLS_H
