#ifndef AUTOPAR_LIB_PASSES_PROPAGATION_CONTEXT_FORMS_H
#define AUTOPAR_LIB_PASSES_PROPAGATION_CONTEXT_FORMS_H

#include "autopar/Passes/Passes.h"

namespace autopar {

/// Attention and its gradient both start with these operands, each [batch, position, head, width].
constexpr unsigned queryOperand = 0, keyOperand = 1, valueOperand = 2;
constexpr int64_t positionDim = 1, headsDim = 2;

/// Gives the module's attentions the form that `context_parallel` names, or else `gather`, and
/// warns of those that cannot take it. Returns the attentions that are left to `--ap-ring`.
DenseSet<Operation *> applyContextForm(ModuleOp module, dist::Layouts &layouts);

/// The layout of the positions in which the keys of an attention, or of its gradient, can pass
/// around the ring. Nothing if they cannot.
std::optional<DimLayout> findRingPositions(Operation *attention, dist::Layouts &layouts);

/// The layouts with which an op gives its only result as `result`, if its rule allows that.
std::optional<Sharding> shardForResult(Operation *op, const Layout &result);

/// Whether the op passes the elements and the gradient of its operand on, at most rearranged or
/// repeated.
inline bool rearranges(Operation *op) {
  return isa<ap::ReshapeOp, ap::TransposeOp, ap::BroadcastOp>(op);
}

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_PROPAGATION_CONTEXT_FORMS_H
