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

static int64_t countLibraryCalls(const proto::Matmul &matmul) {
  std::vector<MatmulBatch> dims = mergeBatch(matmul);
  int64_t count = (dims.back().size + largestBatch - 1) / largestBatch;
  dims.pop_back();
  for (const MatmulBatch &dim : dims)
    count *= dim.size;
  return count;
}

static void addWork(const proto::Instruction &instruction, int64_t times, bool isForGpu,
                    CallCounts &counts) {
  counts.kernelBytes +=
      static_cast<double>(times) *
      (instruction.launch().bytes() +
       static_cast<double>(2 * instruction.copy().target().bytes() + instruction.zero().bytes()));
  if (isForGpu && instruction.has_matmul()) {
    counts.launches += times * countLibraryCalls(instruction.matmul());
  } else if (const proto::Attention &op = instruction.attention();
             isForGpu && instruction.has_attention()) {
    for (const proto::Instruction &part : op.fused().empty() ? op.blockwise() : op.fused())
      addWork(part, times, isForGpu, counts);
  } else if (instruction.launch().tasks() > 0 || instruction.has_matmul() ||
             instruction.has_library() || instruction.has_attention()) {
    counts.launches += times;
  }
}

CallCounts countCalls(const proto::Entry &entry, const Mesh &mesh, bool isForGpu) {
  CallCounts counts;
  bool isGroupCounted = false;
  forEachInstruction(entry, [&](const proto::Instruction &instruction, int64_t times) {
    addWork(instruction, times, isForGpu, counts);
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
