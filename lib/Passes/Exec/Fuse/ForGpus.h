#ifndef AUTOPAR_LIB_PASSES_EXEC_FUSE_FORGPUS_H
#define AUTOPAR_LIB_PASSES_EXEC_FUSE_FORGPUS_H

#include "Roots.h"
#include "autopar/Dialect/Exec.h"

namespace autopar {

template <typename Op>
Op getOnlyUser(Value value) {
  return value.hasOneUse() ? dyn_cast<Op>(*value.user_begin()) : nullptr;
}

/// Whether nothing but the update reads the value: it is a gradient that is being added up.
bool isGradientSum(Value value);

/// Turns the scatter-adds of whole rows into `exec.add_rows`, with the sum that they are added to.
void sortScatters(Block &block);

/// Pads the dimensions that keep a matmul off the tensor cores with zeros, and slices its result.
void padMatmuls(Block &block, const Target &target);

/// Gives matmuls the GELU, its gradient or the bias's gradient beside them as their epilogue.
void takeEpilogues(Block &block);

/// Cuts each collective that has `dist.chunks` into that many, and the matmul beside it too.
void cutIntoChunks(Block &block);

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_EXEC_FUSE_FORGPUS_H
