#ifndef AUTOPAR_LIB_PASSES_EXEC_FUSE_ROOTS_H
#define AUTOPAR_LIB_PASSES_EXEC_FUSE_ROOTS_H

#include "autopar/Dialect/Dist.h"
#include "llvm/ADT/SetVector.h"

namespace autopar {

/// Whether the op's elements can be computed inside a kernel.
bool isFusible(Operation *op);

/// Looks through reshapes and barriers, which leave the elements where they are.
Value withoutReshapes(Value value);

/// The values that kernels must compute in full.
struct Roots {
  /// The values that something other than a kernel reads from memory.
  DenseSet<Value> demanded;
  /// The demanded values, the results of loop ops, and the values not worth computing twice.
  DenseSet<Value> all;

  /// Whether a kernel that needs the value computes it on the way.
  bool isInlined(Value value) const {
    return !all.contains(value) && isFusible(value.getDefiningOp());
  }
};

/// Where views repeat an attention's keys and values for several heads, gives it each head once.
/// Its gradient then takes over the sums over the repeats.
void groupRepeatedKeys(Block &block);

/// Expands the library ops that the target has no routine for. The others take over the bias or the
/// sum that is added to them, or are widened to f32, where their routines call for it.
void fitLibraryOps(Block &block, const Target &target);

/// Rewrites the operands of ops that are not kernels into views of tensors in memory, in the order
/// that libraries need, and returns those tensors.
DenseSet<Value> demandOperands(Block &block);

Roots chooseRoots(Block &block, DenseSet<Value> demanded, bool isForGpu);

/// Replaces the roots by the results of fusions.
void formFusions(Block &block, const Roots &roots, bool isForGpu);

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_EXEC_FUSE_ROOTS_H
