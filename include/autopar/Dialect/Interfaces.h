#ifndef AUTOPAR_DIALECT_INTERFACES_H
#define AUTOPAR_DIALECT_INTERFACES_H

#include "autopar/Dialect/Arithmetic.h"
#include "autopar/Dialect/Body.h"
#include "autopar/Dialect/Localizer.h"
#include "autopar/Dialect/ShardingRule.h"
#include "autopar/Dialect/Target.h"
#include "mlir/IR/OpDefinition.h"

namespace autopar {

/// What an op builds its operands' gradients from.
struct Backward {
  Tensors operands;
  Tensors results;
  /// The gradient of the first result.
  Tensor gradient;
  /// Whether each operand's gradient will be used. Unused ops are deleted, so only an op that
  /// computes several gradients at once needs to ask.
  SmallVector<bool> needed;
};

/// What a composite op is decomposed with.
struct Decomposer {
  TensorBuilder &builder;
  /// Uniform f32 numbers in [0, 1) of a shape, for the random op with an identity.
  function_ref<Tensor(ArrayRef<int64_t>, int64_t)> uniform;

  Tensor operator()(Value value) const { return {builder, value}; }
};

/// What a library op's time is predicted from: a batch of matmuls that takes as long, and the
/// bytes and scalar operations of any further work.
struct Work {
  double batch = 0, m = 0, n = 0, k = 0;
  double bytes = 0, operations = 0;
};

template <typename Op>
class LowPrecision : public OpTrait::TraitBase<Op, LowPrecision> {};
template <typename Op>
class FullPrecision : public OpTrait::TraitBase<Op, FullPrecision> {};
template <typename Op>
class KernelRegion : public OpTrait::TraitBase<Op, KernelRegion> {};
template <typename Op>
class View : public OpTrait::TraitBase<Op, View> {};

} // namespace autopar

#include "autopar/Dialect/Interfaces.h.inc"

#endif // AUTOPAR_DIALECT_INTERFACES_H
