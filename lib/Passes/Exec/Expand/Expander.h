#ifndef AUTOPAR_LIB_PASSES_EXEC_EXPAND_EXPANDER_H
#define AUTOPAR_LIB_PASSES_EXEC_EXPAND_EXPANDER_H

#include "autopar/Analysis/Masks.h"
#include "autopar/Dialect/Exec.h"
#include "mlir/IR/IRMapping.h"

namespace autopar {

/// What an attention op and its gradient have in common, with null for what the op lacks.
struct AttentionParts {
  explicit AttentionParts(Operation *op);

  bool isGradient() const { return static_cast<bool>(outputGradient); }
  /// The mask's boolean that says whether dropout keeps a probability.
  Value getKept() const { return op->getRegion(0).front().getTerminator()->getOperand(1); }

  Operation *op;
  Value query, key, value, bias, output, logSumExp, outputGradient, biasGradient;
  ValueRange maskInputs;
  ArrayAttr maskDims;
  double scale = 1, keepScale = 1;
};

/// Fills an expansion with ops that compute attention, or its gradient, for one block of queries
/// after another. A block leaves out the keys that the mask's causal and window terms hide from it.
class Expander : protected AttentionParts {
public:
  Expander(Operation *op, exec::ExpansionOp expansion);
  virtual ~Expander() = default;

  void expand();

protected:
  /// The numbers of the results of the two ops.
  enum Result : uint8_t { Output = 0, LogSumExp = 1 };
  enum Gradient : uint8_t { OfQuery, OfKey, OfValue, OfBias };

  /// A block's keys begin and end at multiples of this, where they can.
  static constexpr int64_t tile = 128;

  virtual int64_t getBlockQueries() const = 0;
  virtual void expandBlock() = 0;

  bool isOnlyBlock() const { return rows == shapeOf(query)[1]; }
  /// The shape of the block's scores, with 1 for the dimensions that are not in `dims`.
  SmallVector<int64_t> getScoreShape(ScoreDimSet dims = ScoreDimSet().set()) const;

  /// The block's part of an operand.
  Tensor ofQueries(Value x) { return import(x).slice(1, start, rows); }
  Tensor ofKeys(Value x) { return import(x).slice(1, firstKey, keys); }
  Tensor getLogSumExp() { return import(logSumExp).slice(QueryDim, start, rows); }
  /// These are broadcast to `shape`, which must have the dimensions that they vary along.
  Tensor getBias(ArrayRef<int64_t> shape) { return ofScores(bias, dimRange(0, 4), shape); }
  Tensor evaluate(Value element, ArrayRef<int64_t> shape);
  Tensor evaluate(ArrayRef<MaskTerm> terms, ArrayRef<int64_t> shape);

  /// A row that attends to nothing is shifted by 0, so that its weights are 0 and not NaN.
  static Tensor asShift(const Tensor &x) { return where(x.is(Predicate::Ne, -INFINITY), x); }

  /// Gives a result the block's piece of it, or a partial sum over the block's keys.
  void append(size_t number, int64_t dim, const Tensor &piece);
  void add(size_t number, int64_t dim, const Tensor &partial);
  void addBiasGradient(const Tensor &ofScores);

  SymbolTable symbols;
  Block &body;
  TensorBuilder builder;
  MaskTerms mask;
  Type element, wide;
  /// The present block: its first query and key, and its numbers of queries and keys.
  int64_t start = 0, firstKey = 0, rows = 0, keys = 0;

private:
  /// What the blocks so far give to one result: its pieces along `dim`, or else one sum.
  struct Pieces {
    SmallVector<Value> blocks;
    int64_t dim = 0;
  };

  void chooseKeys();
  ap::GlobalOp addGlobal(Value tensor);
  Tensor import(Value operand);
  Tensor stored(const Tensor &x);
  Tensor ofScores(Value operand, ArrayRef<int64_t> dims, ArrayRef<int64_t> shape);
  IRMapping cloneMask(ArrayRef<int64_t> shape);
  Tensor padKeys(const Tensor &x, int64_t dim, int64_t size) const;

  int numGlobals = 0;
  IRMapping imported;
  DenseSet<Value> demanded;
  std::array<Pieces, 4> pieces;
};

/// Attention as kernels and batched matmuls.
void expandBlockwise(Operation *op, exec::ExpansionOp expansion);

/// Why cuDNN has no fused kernel for the op on GPUs of that architecture, or "".
std::string findObstacleToFusion(Operation *op, StringRef architecture);
/// Attention as `exec.fused_attention`, with kernels that write its bias and its dropout mask.
void expandFused(Operation *op, exec::ExpansionOp expansion);

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_EXEC_EXPAND_EXPANDER_H
