#ifndef AUTOPAR_ANALYSIS_KERNEL_H
#define AUTOPAR_ANALYSIS_KERNEL_H

#include "autopar/Dialect/Exec.h"

namespace autopar {

constexpr int noLoop = -1;

/// One loop nest of a kernel.
struct Stage {
  /// Outermost first.
  std::vector<int> parallelLoops, sequentialLoops;
  /// Each after its operands.
  std::vector<Node> nodes;
  /// An iteration stores only after all its loads.
  std::vector<Store> stores;
  /// On a GPU only: its stores are reductions over the kernel's rows, and no stage reads them.
  bool spansRows = false;
};

/// What a kernel computes, for any target:
///   for each iteration of rowLoops: run each stage
/// Its arguments are the tensors it reads, and then those it writes.
struct Kernel {
  std::vector<int64_t> loopSizes;
  /// If present, the caller relies on each row being one task.
  std::optional<std::vector<int>> rowLoops;
  std::vector<Stage> stages;
  /// The values of the Parameter nodes. They are no part of the code.
  std::vector<int64_t> parameters;

  int64_t getTripCount(ArrayRef<int> loops) const;
  /// The elements that all stages visit.
  int64_t getNumElements() const;
  /// Equal for two kernels of one context if and only if they can share their code.
  std::string getKey() const;
  /// Whether two arguments may be one buffer: each element is read only where it is overwritten.
  /// With `acrossStages`, earlier stages may also read the columns of their own row.
  bool canOverwrite(int input, int output, bool acrossStages = false) const;
  bool writes(int64_t argument) const;
  /// Whether an output must be zeroed before the launch.
  bool accumulatesInto(int output) const;
};

Kernel buildKernel(ap::FusionOp fusion);

/// Applies a region of ops on scalars to `length` elements. The kernel's arguments are an array for
/// each of the region's arguments, and then one for each value that it yields.
Kernel buildRegionKernel(Region &region, int64_t length);

/// The executable's Attention.mask, with its `mask_is_shared` and `mask_task_keys`.
struct MaskKernel {
  Kernel kernel;
  bool isShared;
  int64_t taskKeys;
};
/// For scores of `shape`. Nothing if every score is attended and kept.
std::optional<MaskKernel> buildMaskKernel(Region &mask, ValueRange inputs, ArrayAttr inputDims,
                                          ArrayRef<int64_t> shape);

/// A tensor whose elements lie in the memory of `base`. Counted in elements.
struct StridedView {
  Value base;
  int64_t offset = 0;
  SmallVector<int64_t> strides;
};

/// What a chain of View ops starts from.
Value getViewBase(Value value);
/// The value whose memory `value` is: through views, and through the operands of a loop.
Value getStorage(Value value);
/// The buffer of that value, once it has one. Null for a constant.
exec::BufferAttr findBuffer(Value value);
/// Nothing if strides cannot express the chain.
std::optional<StridedView> getStridedView(Value value);

} // namespace autopar

#endif // AUTOPAR_ANALYSIS_KERNEL_H
