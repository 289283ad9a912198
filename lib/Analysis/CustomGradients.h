#ifndef AUTOPAR_LIB_ANALYSIS_CUSTOMGRADIENTS_H
#define AUTOPAR_LIB_ANALYSIS_CUSTOMGRADIENTS_H

#include "autopar/Dialect/Ops.h"

#include <map>

namespace autopar {

/// One call of a function with a backward pass of its own.
struct CustomGradient {
  /// In the block's order.
  SmallVector<ap::CustomGradientOp> results;
  /// The ops of its backward pass, in the block's order.
  SmallVector<Operation *> backward;

  /// Whether scaling the results' gradients scales the inputs' gradients alike.
  bool isLinear() const;
};

/// The custom gradients of an entry that has no backward pass yet. The backward pass of one is the
/// ops that depend on its `ap.gradient_of`s, and those that only such ops use, up to an `ap.after`.
class CustomGradients {
public:
  explicit CustomGradients(Block &body);

  /// Fails unless the ops are as ap.custom_gradient's description says.
  static LogicalResult verify(Block &body);
  /// The function's result that the op reads the gradient of, or null in an invalid program.
  static ap::CustomGradientOp getResult(ap::GradientOfOp op);

  bool isInBackward(Operation *op) const { return owners.contains(op); }
  const CustomGradient &get(ap::CustomGradientOp result) const { return calls.at(result.getId()); }
  bool areLinear() const;

  /// Moves what passes have put between a call's inputs and its ap.pass_gradient ops, such as
  /// conversions, before the call's results, so that a reverse sweep reaches it after them.
  void hoistTargets();
  /// Leaves the forward pass alone in the block.
  void erase();

private:
  Block &body;
  std::map<int64_t, CustomGradient> calls;
  /// The calls whose backward pass each op belongs to.
  DenseMap<Operation *, SmallVector<int64_t, 1>> owners;
};

} // namespace autopar

#endif // AUTOPAR_LIB_ANALYSIS_CUSTOMGRADIENTS_H
