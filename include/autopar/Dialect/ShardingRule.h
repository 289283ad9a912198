#ifndef AUTOPAR_DIALECT_SHARDINGRULE_H
#define AUTOPAR_DIALECT_SHARDINGRULE_H

#include "autopar/Dialect/Types.h"

namespace autopar {

/// The layouts of an op's operands, followed by those of its results.
using Sharding = std::vector<Layout>;

/// An op's einsum. Each *index* runs over dimensions of some operands and results, which are then
/// split alike. A result that lacks a split index is partial over that index's axes. A dimension
/// that no index runs over stays unsharded.
///
/// For "mk,kn->mn", giving m the axis dp and k the axis tp yields
///   [m:dp, k:tp], [k:tp, n] -> [m:dp, n] partial(tp)
class ShardingRule {
public:
  /// `count` adjacent dimensions, flattened, of an operand or result.
  struct Dims {
    unsigned tensor;
    int64_t first;
    int64_t count = 1;
  };
  using Index = SmallVector<Dims, 3>;
  using OperandSet = SmallVector<unsigned, 2>;

  /// One way to run the op.
  struct Assignment {
    /// The layout of each index.
    std::vector<DimLayout> indices;
    /// The operands in `linear` are partial sums over `pending`, and so are the results.
    Axes pending;
    OperandSet linear;
  };

  explicit ShardingRule(Operation *op);

  static Dims operand(unsigned number, int64_t dim, int64_t count = 1) {
    return {number, dim, count};
  }
  Dims result(unsigned number, int64_t dim, int64_t count = 1) const {
    return {numOperands + number, dim, count};
  }
  void addIndex(Index index) { indices.push_back(std::move(index)); }
  /// Says that the op is linear in these operands together, the others held fixed.
  void addLinear(OperandSet operands);
  /// How the partial results of a split index combine. Default: sum.
  void setReduction(Reduction kind) { reduction = kind; }

  ArrayRef<Index> getIndices() const { return indices; }
  ArrayRef<OperandSet> getLinearSets() const { return linearSets; }
  Reduction getReduction() const { return reduction; }
  ArrayRef<int64_t> getShape(const Dims &dims) const {
    return shapes[dims.tensor].slice(dims.first, dims.count);
  }
  bool isResult(const Dims &dims) const { return dims.tensor >= numOperands; }

  /// The assignment that splits nothing.
  Assignment getUnsharded() const;
  /// Whether every tensor that the index runs over can take `layout`.
  bool accepts(const Index &index, const DimLayout &layout) const;
  /// The layouts that follow from an assignment, or nothing if it is not legal.
  std::optional<Sharding> apply(const Assignment &assignment) const;
  /// The inverse of apply, where there is one.
  Assignment infer(const Sharding &sharding) const;

  /// "(a, b), (b, c) -> (a, c) linear(0) linear(1)", with `_` for an unsharded dimension.
  std::string str() const;

private:
  SmallVector<ArrayRef<int64_t>> shapes;
  unsigned numOperands;
  /// Booleans have no sum, and an integer quotient is not linear.
  bool hasFloatResults;
  SmallVector<Index> indices;
  SmallVector<OperandSet> linearSets;
  Reduction reduction = Reduction::Sum;
};

/// The layout of those dimensions, flattened into one.
DimLayout getDimLayout(const Layout &layout, const ShardingRule::Dims &dims);

/// The rule of an op whose tensors have one rank and line up, except on dimension `unsharded`.
ShardingRule getElementwiseRule(Operation *op, ArrayRef<ShardingRule::OperandSet> linear = {},
                                std::optional<int64_t> unsharded = std::nullopt);

} // namespace autopar

#endif // AUTOPAR_DIALECT_SHARDINGRULE_H
