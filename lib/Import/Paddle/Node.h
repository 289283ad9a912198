#ifndef AUTOPAR_LIB_IMPORT_PADDLE_NODE_H
#define AUTOPAR_LIB_IMPORT_PADDLE_NODE_H

#include "Entry.h"
#include "llvm/ADT/StringSet.h"

namespace autopar::paddle {

/// An op as its lowering sees it. The getters take an operand or an attribute of that name, and
/// refuse what does not fit. An argument that none of them has read is refused afterwards.
class Node {
public:
  Node(const Op &op, Entry &entry);
  /// Assigns all results, given the first.
  void finish(const Tensor &first);

  bool has(StringRef name) const { return op.arguments.contains(name); }
  const Variables &variables(StringRef name);
  /// Marks arguments that cannot change the result. `names` are separated by spaces.
  void ignore(StringRef names);

  Tensors list(StringRef name);
  /// The tensor may have no elements, as the shape of a scalar has.
  Tensor any(StringRef name);
  Tensor input(StringRef name);
  Tensor floats(StringRef name);
  /// Returns null for an operand that is left out.
  Tensor optional(StringRef name) { return has(name) ? floats(name) : Tensor(); }
  /// An operand to which Paddle gives no gradient.
  Tensor frozen(StringRef name) { return entry.stopGradient(floats(name)); }
  /// Converts the operand to i64.
  Tensor indices(StringRef name);
  /// A tensor of that type, full of one number, which need not be known at import.
  Tensor fill(StringRef name, RankedTensorType type);

  /// Values that must be known at import. One without a default is required.
  std::vector<Number> numbers(StringRef name);
  Number number(StringRef name);
  double real(StringRef name, double otherwise);
  Dims integers(StringRef name);
  Dims integers(StringRef name, ArrayRef<int64_t> otherwise);
  int64_t integer(StringRef name) { return toInteger(number(name)); }
  int64_t integer(StringRef name, int64_t otherwise) {
    return has(name) ? integer(name) : otherwise;
  }
  bool flag(StringRef name, bool otherwise = false) {
    return has(name) ? number(name) != 0 : otherwise;
  }
  StringRef text(StringRef name);
  /// The first of `choices` is the default.
  StringRef choice(StringRef name, ArrayRef<StringRef> choices);
  Type element(StringRef name, Type otherwise);

  /// Whether the op, which has the attribute `is_test`, runs as in training in this entry.
  bool trains();
  bool isFromPaddle2() const { return entry.program.graph.isFromPaddle2; }
  bool isUsed(size_t result) const;
  void setResult(size_t number, Tensors tensors);

  const Op &op;
  Entry &entry;
  TensorBuilder &builder;

private:
  const Argument &get(StringRef name);

  SmallVector<Item, 1> results;
  llvm::StringSet<> read;
};

/// A constant full of one number, converted as a cast would.
Tensor buildFull(TensorBuilder &builder, RankedTensorType type, Number value);

struct Lowering {
  /// The names of PIR's operands, in order. One that ends in `*` takes all that remain.
  StringRef operands;
  /// Builds the ops, and returns the first result unless it has set that itself.
  Tensor (*lower)(Node &) = nullptr;
};
using Lowerings = llvm::StringMap<Lowering>;
const Lowerings &getLowerings();

/// The lowering of a function of one floating-point tensor, which is computed in f32 at least.
template <Tensor (*compute)(Node &, Tensor)>
constexpr Lowering widened = {"x", [](Node &node) {
                                Tensor x = node.floats("x");
                                return compute(node, x.widened()).to(x.element());
                              }};
/// The lowering of such a function to the op of the same meaning.
template <typename Same>
constexpr Lowering direct = {"x", [](Node &node) { return node.floats("x").map<Same>(); }};

/// Moves the channels to dimension 1 if `data_format` has them last, and back.
class ChannelOrder {
public:
  explicit ChannelOrder(Node &node);
  Tensor enter(const Tensor &x) const;
  Tensor leave(const Tensor &y) const { return isLast ? moveLast(y, 1) : y; }

private:
  bool isLast;
};

void addActivations(Lowerings &table);
void addArithmetic(Lowerings &table);
void addAttention(Lowerings &table);
void addConvolutions(Lowerings &table);
void addCreation(Lowerings &table);
void addIndexing(Lowerings &table);
void addLists(Lowerings &table);
void addLosses(Lowerings &table);
void addMatmuls(Lowerings &table);
void addNorms(Lowerings &table);
void addPools(Lowerings &table);
void addRandom(Lowerings &table);
void addRanges(Lowerings &table);
void addRecurrence(Lowerings &table);
void addReductions(Lowerings &table);
void addResize(Lowerings &table);
void addShapes(Lowerings &table);

} // namespace autopar::paddle

#endif // AUTOPAR_LIB_IMPORT_PADDLE_NODE_H
