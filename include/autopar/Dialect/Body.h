#ifndef AUTOPAR_DIALECT_BODY_H
#define AUTOPAR_DIALECT_BODY_H

#include "autopar/Dialect/Tensor.h"

#include <map>

namespace autopar {

/// A node's place in its body.
using NodeId = int;
constexpr NodeId noNode = -1;

/// constant + sum of coefficient * loop counter + sum of coefficient * i64 node.
struct Linear {
  int64_t constant = 0;
  std::map<int, int64_t> loops;
  std::map<NodeId, int64_t> nodes;

  int64_t getCoefficient(int loop) const;
  bool isConstant() const { return loops.empty() && nodes.empty(); }
  auto operator<=>(const Linear &) const = default;
};
Linear operator+(Linear a, const Linear &b);
Linear operator*(const Linear &a, int64_t factor);
inline Linear operator+(const Linear &a, int64_t b) { return a + Linear{b}; }

/// The row-major offset of `coordinates` in `shape`.
Linear getOffset(ArrayRef<Linear> coordinates, ArrayRef<int64_t> shape);

/// An element of a tensor. It may lie outside the tensor where the boolean `guard` is false.
struct Position {
  std::vector<Linear> coordinates;
  NodeId guard = noNode;

  auto operator<=>(const Position &) const = default;
};

/// One scalar operation of a kernel's body, which every target shares.
struct Node {
  enum class Kind : uint8_t {
    /// `attribute`.
    Constant,
    /// `index`, as an i64.
    Index,
    /// The element at `index` of argument `number`. With a guard as its operand, it touches no
    /// memory and is arbitrary where the guard is false.
    Load,
    /// The kernel's parameter `number`: an i64 that differs between launches.
    Parameter,
    /// 0 <= `index` < `number`, and the operand if there is one.
    InRange,
    /// `index` / `number` and `index` % `number`, unsigned.
    Quotient,
    Remainder,
    Select,
    /// The elementwise `op`. Ops of one name with equal `attribute`s emit the same code.
    Apply,
  };
  Kind kind;
  Type type;
  std::vector<NodeId> operands;
  Linear index;
  int64_t number = 0;
  Attribute attribute;
  Operation *op = nullptr;
};

/// What each iteration of a loop nest does with its value.
struct Store {
  enum class Kind : uint8_t {
    Assign,
    /// Combines over the sequential loops, then assigns.
    Reduce,
    /// Assigns the running sum over the sequential loops.
    Scan,
    /// Combines with memory that was zeroed before the launch.
    Accumulate,
  };
  Kind kind = Kind::Assign;
  NodeId value = noNode;
  Linear offset;
  NodeId guard = noNode;
  Combiner combiner = Combiner::Sum;
  int argument = 0;
  /// What a Reduce's total is stored as, if not as the value's type.
  Type type;
};

/// Builds the body of a loop nest by asking ops for their elements, from the results back to the
/// tensors in memory.
class BodyBuilder {
public:
  /// Asks that `loop` become two, the inner one with `inner` iterations.
  struct Split {
    int loop;
    int64_t inner;
  };

  /// `arguments` numbers the tensors that are in memory; `parameters` collects the kernel's.
  BodyBuilder(ArrayRef<int64_t> loopSizes, const DenseMap<Value, int> &arguments,
              std::vector<int64_t> &parameters)
      : loopSizes(loopSizes), arguments(arguments), parameters(parameters) {}

  NodeId evaluate(Value value, const Position &at);
  /// Makes `node` the only element of a scalar `value`.
  void bind(Value value, NodeId node) { known[{value.getImpl(), {}}] = node; }
  bool isInMemory(Value value) const { return arguments.contains(value); }

  NodeId load(Value value, const Linear &offset, NodeId guard);
  NodeId constant(TypedAttr value);
  NodeId parameter(MLIRContext *context, int64_t value);
  NodeId index(MLIRContext *context, const Linear &value);
  /// `guard`, narrowed to where 0 <= `coordinate` < `size`; noNode if that is everywhere.
  NodeId narrow(MLIRContext *context, NodeId guard, const Linear &coordinate, int64_t size);
  /// A `condition` of noNode is true.
  NodeId select(NodeId condition, NodeId onTrue, NodeId onFalse);
  NodeId zeroUnless(NodeId condition, NodeId value);
  NodeId apply(Operation *op, std::vector<NodeId> operands, Attribute variant);

  /// An i64 node as a coordinate.
  Linear toLinear(NodeId node) const;
  /// The inverse of getOffset. It divides at run time where it must, and asks for a split where
  /// one would avoid that.
  std::vector<Linear> getCoordinates(MLIRContext *context, Linear offset, ArrayRef<int64_t> shape);

  std::optional<Split> getWantedSplit() const { return wantedSplit; }
  std::vector<Node> takeNodes() { return std::move(nodes); }

private:
  NodeId add(Node node);
  /// The least and the greatest value of a form without nodes.
  std::pair<int64_t, int64_t> getBounds(const Linear &form) const;
  std::pair<Linear, Linear> divide(MLIRContext *context, const Linear &form, int64_t divisor);

  using NodeKey = std::tuple<Node::Kind, const void *, std::vector<NodeId>, Linear, int64_t,
                             const void *, const void *>;
  ArrayRef<int64_t> loopSizes;
  const DenseMap<Value, int> &arguments;
  std::vector<int64_t> &parameters;
  std::vector<Node> nodes;
  std::map<NodeKey, NodeId> unique;
  std::map<std::pair<const void *, Position>, NodeId> known;
  std::optional<Split> wantedSplit;
};

} // namespace autopar

#endif // AUTOPAR_DIALECT_BODY_H
