#ifndef AUTOPAR_RUNTIME_DEVICE_CPU_TOPK_H
#define AUTOPAR_RUNTIME_DEVICE_CPU_TOPK_H

#include <cstdint>
#include <span>

namespace autopar {

/// Fills `positions`, which is no longer than `row`, with those of the elements of largest
/// magnitude, ascending. NaN is the largest, and of equals the first wins.
void selectLargest(std::span<const float> row, std::span<int64_t> positions);

} // namespace autopar

#endif // AUTOPAR_RUNTIME_DEVICE_CPU_TOPK_H
