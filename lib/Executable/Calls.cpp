#include "autopar/Executable/Calls.h"

#include "autopar/Executable/Staging.h"
#include "autopar/Executable/Walk.h"

#include <algorithm>
#include <utility>

namespace autopar {

std::vector<MatmulBatch> mergeBatch(const proto::Matmul &matmul) {
  std::vector<MatmulBatch> dims;
  for (int dim = 0; dim < matmul.batch_size(); ++dim)
    if (matmul.batch(dim) > 1)
      dims.push_back(
          {matmul.batch(dim),
           {matmul.lhs().strides(dim), matmul.rhs().strides(dim), matmul.result().strides(dim)}});
  std::ranges::sort(dims, {}, [](const MatmulBatch &dim) { return dim.strides[2]; });
  std::vector<MatmulBatch> merged = {{1, {}}};
  for (const MatmulBatch &dim : dims) {
    MatmulBatch &minor = merged.back();
    if (std::ranges::equal(minor.strides, dim.strides, [&](int64_t inner, int64_t outer) {
          return inner * minor.size == outer;
        }))
      minor.size *= dim.size;
    else
      merged.push_back(dim);
  }
  std::ranges::stable_sort(merged, {}, &MatmulBatch::size);
  return merged;
}

static int64_t countLaunches(const proto::Instruction &instruction, bool isForGpu) {
  int64_t count = 0;
  if (isForGpu && instruction.has_matmul()) {
    std::vector<MatmulBatch> dims = mergeBatch(instruction.matmul());
    count = (dims.back().size + largestBatch - 1) / largestBatch;
    dims.pop_back();
    for (const MatmulBatch &dim : dims)
      count *= dim.size;
  } else if (const proto::Attention &op = instruction.attention();
             isForGpu && instruction.has_attention()) {
    for (const proto::Instruction &part : op.fused().empty() ? op.blockwise() : op.fused())
      count += countLaunches(part, isForGpu);
  } else if (instruction.launch().tasks() > 0 || instruction.has_matmul() ||
             instruction.has_library() || instruction.has_attention()) {
    count = 1;
  }
  return count;
}

CallCounts countCalls(const proto::Entry &entry, const Mesh &mesh, bool isForGpu) {
  CallCounts counts;
  bool isGroupCounted = false;
  forEachInstruction(entry, [&](const proto::Instruction &instruction, int64_t times) {
    counts.launches += times * countLaunches(instruction, isForGpu);
    if (!instruction.has_start())
      return;
    // What passes through the staging memory takes a call of its own.
    const proto::Collective &collective = instruction.start();
    bool isInGroup = isGroupCounted || collective.joins_next();
    if (!isInGroup || getStagingBytes(collective, mesh) > 0 || !std::exchange(isGroupCounted, true))
      counts.collectives += times;
    isGroupCounted &= collective.joins_next();
  });
  return counts;
}

} // namespace autopar
