#include "autopar/Analysis/Activations.h"

#include "CustomGradients.h"

namespace autopar {

DenseSet<Operation *> findActivationOps(ap::EntryOp entry, const SymbolTable &symbols) {
  constexpr unsigned weight = 1, input = 2;
  DenseMap<Operation *, unsigned> sources;
  DenseSet<Operation *> ops;
  CustomGradients custom(*entry.getBody());
  for (Operation &op : *entry.getBody()) {
    if (custom.isInBackward(&op))
      continue;
    unsigned own = 0;
    if (ap::GlobalOp global = ap::getAccessedGlobal(symbols, &op))
      own = global.isWeight() ? weight : global.getKind() == ap::GlobalKind::Input ? input : 0;
    for (Value operand : op.getOperands())
      own |= sources.lookup(operand.getDefiningOp());
    // Under a linear loss an activation's gradient depends on no input, but is a chunk's work.
    if (op.getNumOperands() > 1 && getPhase(&op) == Phase::Backward && getChunk(&op))
      own |= input;
    sources[&op] = own;
    if (own == (weight | input) && op.getNumResults() > 0)
      ops.insert(&op);
  }
  return ops;
}

} // namespace autopar
