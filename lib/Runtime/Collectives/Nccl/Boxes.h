#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_BOXES_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_BOXES_H

#include "Runtime/Device/Cuda/Box.h"

#include <optional>
#include <vector>

namespace autopar::nccl {

using cuda::Box;

/// Joins ascending runs of bytes into few boxes.
class BoxBuilder {
public:
  void add(int64_t source, int64_t target, int64_t bytes);
  std::vector<Box> finish();

private:
  void closeRow();
  void closeSlice();

  /// The row and the slice that are still growing.
  std::optional<Box> row, slice;
  std::vector<Box> boxes;
};

} // namespace autopar::nccl

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_BOXES_H
