#include "Boxes.h"

#include <utility>

namespace autopar::nccl {

/// CU_DEVICE_ATTRIBUTE_MAX_PITCH on every GPU that CUDA 13 supports.
static constexpr int64_t maxPitch = INT32_MAX;

/// Makes `next` the box's next element along one dimension, if it lies at the same distance as the
/// earlier ones. The second element sets that distance, which `isValid` must accept.
template <typename IsValid>
static bool extend(Box &box, const Box &next, int64_t Box::*count, int64_t Box::Side::*distance,
                   const IsValid &isValid) {
  auto getGap = [&](Box::Side Box::*side) { return (next.*side).offset - (box.*side).offset; };
  auto fits = [&](Box::Side Box::*side) {
    return box.*count == 1 ? isValid(box.*side, getGap(side))
                           : getGap(side) == box.*count * (box.*side).*distance;
  };
  if (!fits(&Box::source) || !fits(&Box::target))
    return false;
  box.source.*distance = getGap(&Box::source) / box.*count;
  box.target.*distance = getGap(&Box::target) / box.*count;
  ++(box.*count);
  return true;
}

void BoxBuilder::add(int64_t source, int64_t target, int64_t bytes) {
  if (row && source == row->source.offset + row->width &&
      target == row->target.offset + row->width) {
    row->width += bytes;
    return;
  }
  closeRow();
  row = Box{{source}, {target}, bytes};
}

void BoxBuilder::closeRow() {
  std::optional<Box> next = std::exchange(row, std::nullopt);
  if (!next)
    return;
  auto isPitch = [&](const Box::Side &, int64_t gap) {
    return gap >= next->width && gap <= maxPitch;
  };
  if (slice && slice->width == next->width &&
      extend(*slice, *next, &Box::height, &Box::Side::pitch, isPitch))
    return;
  closeSlice();
  slice = next;
}

void BoxBuilder::closeSlice() {
  std::optional<Box> next = std::exchange(slice, std::nullopt);
  if (!next)
    return;
  auto isAlike = [&](const Box &box) {
    return box.width == next->width && box.height == next->height &&
           box.source.pitch == next->source.pitch && box.target.pitch == next->target.pitch;
  };
  auto isSlicePitch = [&](const Box::Side &side, int64_t gap) {
    return side.pitch > 0 && gap % side.pitch == 0 && gap / side.pitch >= next->height;
  };
  if (boxes.empty() || !isAlike(boxes.back()) ||
      !extend(boxes.back(), *next, &Box::depth, &Box::Side::slicePitch, isSlicePitch))
    boxes.push_back(*next);
}

std::vector<Box> BoxBuilder::finish() {
  closeRow();
  closeSlice();
  return std::exchange(boxes, {});
}

} // namespace autopar::nccl
