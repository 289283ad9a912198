#include "CollectiveChunks.h"

#include "Sharding/Cut.h"
#include "Sharding/Factor.h"

namespace autopar {

std::optional<CollectiveChunks> CollectiveChunks::plan(const Step &step, int64_t count) {
  bool gathers = step.kind == StepKind::AllGather;
  const Layout &full = gathers ? step.target : step.source;
  Cut cut = getCut(full, gathers ? step.source : step.target);
  CollectiveChunks chunks{.elements = countLargestShard(full)};
  if (full.dims.size() < 2 || step.source.dims.back() != step.target.dims.back() ||
      !cut.isRegular || !cut.isEven || chunks.elements == 0 ||
      chunks.elements * getGroupSize(full.getSplitAxes()) != llvm::product_of(full.getShape()))
    return std::nullopt;

  int64_t width = countLargestShard({{full.dims.back()}}), parts = getGroupSize(cut.axes);
  int64_t outer = cut.repeats, rows = chunks.elements / width / outer / parts;
  if (outer % count == 0) {
    outer /= count;
  } else if (rows % count == 0) {
    rows /= count;
    chunks.sourceStretches = chunks.targetStretches = outer;
    (gathers ? chunks.targetStretches : chunks.sourceStretches) *= parts;
  } else {
    return std::nullopt;
  }
  chunks.source = Layout::replicated({{outer, parts * rows, width}});
  chunks.source.stages = full.stages;
  chunks.target = chunks.source;
  (gathers ? chunks.source : chunks.target).dims[1].factors.front().axes = cut.axes;
  chunks.source.partial = subtract(step.source.partial, step.target.partial);
  chunks.source.reduction = step.source.reduction;
  chunks.source = chunks.source.canonical();
  chunks.target = chunks.target.canonical();
  return chunks;
}

} // namespace autopar
