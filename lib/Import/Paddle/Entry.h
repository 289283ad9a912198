#ifndef AUTOPAR_LIB_IMPORT_PADDLE_ENTRY_H
#define AUTOPAR_LIB_IMPORT_PADDLE_ENTRY_H

#include "Graph.h"
#include "Import/Entry.h"

namespace autopar::paddle {

/// The value of a variable.
struct Item {
  Tensors tensors;
  /// Its op was refused, and has been reported.
  bool hasFailed = false;
  /// The op that does not compute this optional result, which is an error only where it is used.
  const Op *omittedBy = nullptr;
};

/// What all entries know of the program.
struct Program {
  const Graph &graph;
  SymbolTable &symbols;
  DenseMap<Variable, ap::GlobalOp> globals{};
  DenseMap<ap::GlobalOp, const Weight *> weights{};
  /// The variables that an op or an output reads.
  DenseSet<Variable> used{};
  /// The weights whose values have decided a shape or a branch.
  DenseSet<ap::GlobalOp> fixed{};
  /// `jit.save` marks every op as for testing. If some op is not, the marks are the user's own.
  bool keepsModes = false;
  /// Whether a batch norm shows that its layer was in training mode when it was saved.
  bool wasTraining = false;
};

/// The variables of one entry.
struct Entry : EntryState {
  /// Weights and inputs are read where they are used, so that the read has that op's location.
  Item get(Variable variable);
  /// Assigning a weight makes it a buffer that the entry writes.
  void set(Variable variable, Item item);
  /// The global that `x` is a read of, or null.
  ap::GlobalOp findGlobal(const Tensor &x) const;
  /// Leaves a tensor that no parameter reaches as it is, so that it still folds.
  Tensor stopGradient(const Tensor &x);
  bool isTrained(const Tensor &x);

  Program &program;
  DenseMap<Variable, Item> items{};
  /// The values that a parameter's gradient passes through, among the ops up to `scanned`.
  DenseSet<Value> trained{};
  Operation *scanned = nullptr;
};

/// Builds the ops of the program, with branches resolved and loops unrolled, and returns its
/// outputs. It goes on after an op that it refuses, so that its Error lists them all.
Tensors lowerGraph(Entry &entry);

} // namespace autopar::paddle

#endif // AUTOPAR_LIB_IMPORT_PADDLE_ENTRY_H
