#ifndef AUTOPAR_ANALYSIS_TENSORSPLIT_H
#define AUTOPAR_ANALYSIS_TENSORSPLIT_H

#include "autopar/Analysis/Activations.h"
#include "autopar/Dialect/Dist.h"
#include "llvm/ADT/MapVector.h"

namespace autopar {

/// How a tensor-parallel axis would split a forward program with the least traffic.
struct TensorSplit {
  /// An all-reduce that the split costs, in the op or in its gradient.
  struct Sum {
    Operation *op;
    int64_t bytes;
  };

  /// The weights to split, each with the dimension that is split.
  llvm::MapVector<ap::GlobalOp, int64_t> weights;
  /// The values that are then split too, each with the size of its split factor.
  DenseMap<Value, int64_t> values;
  SmallVector<Sum> sums;
};

/// The module must be decomposed, with its equal splits exposed. Weights that are annotated are
/// left out.
TensorSplit findTensorSplit(ModuleOp module);

/// The weight that a value is a view or a conversion of, or null.
ap::GlobalOp findWeight(Value value, const SymbolTable &symbols);

} // namespace autopar

#endif // AUTOPAR_ANALYSIS_TENSORSPLIT_H
