#ifndef AUTOPAR_LIB_ANALYSIS_HEADS_H
#define AUTOPAR_LIB_ANALYSIS_HEADS_H

#include "Digits.h"

namespace autopar {

/// A *head* is a matmul of activations and weights that widens each row, and whose wide result
/// reaches no other matmul and no output: only a few numbers for each row are left of it.
/// Returns those of an entry, in groups that have the same rows, as a student's and a teacher's do.
SmallVector<SmallVector<ap::DotOp>> findHeads(ap::EntryOp entry, const SymbolTable &symbols);

/// Whether the value is about as large as the head's result.
bool isWide(Value value, ap::DotOp head);

/// Whether the op on a part of its rows differs only in its types.
bool isRowWise(Operation *op);

/// Some heads, and what follows from them and can be computed for each value of one digit of their
/// rows apart.
struct HeadRegion {
  /// Gives nothing if a wide value would leave the region. The ops that `isEnd` accepts are in it,
  /// but nothing that follows only from them is.
  static std::optional<HeadRegion> find(ArrayRef<ap::DotOp> heads, const Digit &digit,
                                        function_ref<bool(Operation *)> isEnd = nullptr);

  /// In the block's order. An op whose result lacks the digit is a sum over it.
  llvm::MapVector<Operation *, OpDigits> ops;
  /// The results that ops outside the region use, without those of the ends.
  SetVector<Value> exits;
};

} // namespace autopar

#endif // AUTOPAR_LIB_ANALYSIS_HEADS_H
