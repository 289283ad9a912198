#ifndef AUTOPAR_LIB_PASSES_EXEC_FUSE_GROUP_H
#define AUTOPAR_LIB_PASSES_EXEC_FUSE_GROUP_H

#include "Roots.h"
#include "llvm/ADT/MapVector.h"

namespace autopar::fusion {

/// How the elements that a root reads of a tensor relate to its own.
struct Access {
  /// They have the same coordinates on this many leading dimensions.
  int64_t aligned;
  bool isSameElement;

  bool operator==(const Access &) const = default;
};

struct Root {
  Value value;
  ArrayRef<int64_t> shape;
  SmallVector<int64_t> sequentialDims;
  llvm::MapVector<Value, Access> leaves;
  int64_t stage = 0;
  int64_t cost = 0;

  bool isMap() const { return !value.getDefiningOp<CombiningOp>(); }
  /// Scans and scatters have kernels of their own.
  bool canShareKernel() const { return isMap() || value.getDefiningOp<ap::ReduceOp>(); }
  int64_t getParallelPrefix() const {
    return sequentialDims.empty() ? std::ssize(shape) : sequentialDims.front();
  }
  /// Whether it runs along rows, of which there are several.
  bool followsRows() const {
    return isMap() || (getParallelPrefix() > 0 &&
                       getParallelPrefix() + std::ssize(sequentialDims) == std::ssize(shape));
  }
};

Root describeRoot(Value value, const Roots &roots);

/// The roots that one kernel computes.
struct Group {
  SmallVector<Root, 1> roots;
  /// 0 while there is one stage.
  int64_t rows = 0;
  /// The kernel runs before this op, which is usually its first root.
  Operation *position = nullptr;
  /// Counts the library calls before it, and the ends of loops and tasks among those.
  size_t calls = 0, ends = 0;

  const Root *find(Value value) const;
  bool sharesData(const Root &root) const;
  bool fitsLastStage(const Root &root) const;
  /// The rows that the group would have with `root` as a new stage; 0 if it cannot be one.
  int64_t getRowsWith(const Root &root) const;
  /// Takes the root into the last stage or a new one, if it fits either.
  bool tryAdd(Root &root);
};

} // namespace autopar::fusion

#endif // AUTOPAR_LIB_PASSES_EXEC_FUSE_GROUP_H
