#ifndef AUTOPAR_LIB_IMPORT_ONNX_NODE_H
#define AUTOPAR_LIB_IMPORT_ONNX_NODE_H

#include "Import/Entry.h"
#include "Weights.h"

namespace autopar::onnx {

/// The value of a name in a graph. It is empty for an optional input that is left out.
struct Item {
  Tensor tensor;
  std::shared_ptr<const Tensors> sequence;
  /// Its node was refused, and has been reported.
  bool hasFailed = false;
  /// An optional output that is not computed, which is an error only if something uses it.
  const NodeProto *omittedBy = nullptr;
  /// The type that ONNX gives the tensor, if the tensor is held in a wider one.
  const NarrowType *narrow = nullptr;
};
inline Item asSequence(Tensors parts) {
  return {.sequence = std::make_shared<Tensors>(std::move(parts))};
}
using Items = SmallVector<Item, 3>;
using Attributes = llvm::StringMap<const AttributeProto *>;

struct Entry : EntryState {
  Weights &weights;
  /// For each quantized tensor, the float before the rounding, which takes its gradient.
  llvm::MapVector<Value, Tensor> unrounded;
  /// Descriptions of the ops on quantized tensors that pass no gradient.
  std::set<std::string> integerOps;
};

/// What a node needs of the graph around it.
struct Surroundings {
  /// Builds the ops of a branch or of one trip of a loop.
  function_ref<Items(const GraphProto &, const Items &)> runBody;
  int64_t opset;
  /// The names that any node or output of the model reads.
  const llvm::StringSet<> &usedNames;
};

/// A node as its lowering sees it. The getters refuse what does not fit, and an input or attribute
/// that none of them has read is refused afterwards.
class Node : public Surroundings {
public:
  Node(const NodeProto &proto, Items inputs, Attributes attributes, Entry &entry,
       const Surroundings &surroundings);
  /// Returns all outputs, given the first.
  Items finish(const Tensor &first);

  int countInputs() const { return static_cast<int>(inputs.size()); }
  bool has(int number) const;
  /// The input may have no elements, as the shape of a scalar has.
  Tensor any(int number);
  Tensors all();
  Tensor input(int number);
  Tensor floats(int number);
  /// Converts the input to i64.
  Tensor indices(int number);
  const Tensors &sequence(int number);
  Item item(int number);
  void ignore(int number) { item(number); }

  /// Inputs that must be known at import.
  Array known(int number) { return known(any(number), describeInput(number)); }
  Array known(const Tensor &x, StringRef subject);
  Dims integers(int number);
  Number scalar(int number);
  int64_t integer(int number);

  /// An attribute without a default is required.
  const AttributeProto *find(StringRef name, AttributeProto::Kind kind);
  const AttributeProto &get(StringRef name, AttributeProto::Kind kind);
  int64_t getInt(StringRef name, int64_t otherwise);
  int64_t getInt(StringRef name) { return get(name, AttributeProto::INT).i(); }
  bool getFlag(StringRef name, bool otherwise = false) { return getInt(name, otherwise) != 0; }
  double getFloat(StringRef name, double otherwise);
  Dims getInts(StringRef name, ArrayRef<int64_t> otherwise = {});
  /// The first of `choices` is the default.
  StringRef getChoice(StringRef name, ArrayRef<StringRef> choices);
  /// The type to compute in, for an attribute that asks for a least precision.
  Type getPrecision(StringRef name, Type element);

  int countOutputs() const { return proto.output_size(); }
  bool isUsed(int number) const {
    return number < countOutputs() && usedNames.contains(proto.output(number));
  }
  void setOutput(int number, Item item);
  void setOutput(int number, const Tensor &tensor) { setOutput(number, Item{tensor}); }

  const NodeProto &proto;
  Entry &entry;
  TensorBuilder &builder;

private:
  std::string describeInput(int number) const;
  void turnAttributesIntoInputs();

  Items inputs, outputs;
  SmallVector<bool> isRead;
  Attributes attributes;
  llvm::StringSet<> readAttributes;
};

constexpr StringLiteral shapeDependsOnData =
    "the shape of its result depends on the data, but shapes are static; use a mask";

/// Builds a node's ops, and returns its first output unless it has set that itself.
using Lowering = Tensor (*)(Node &);
using Lowerings = llvm::StringMap<Lowering>;

/// Lowers a function of one floating-point tensor to the op of the same meaning.
template <typename Op>
Tensor lowerFunction(Node &node) {
  return node.floats(0).map<Op>();
}

/// The lowering of a function of one floating-point tensor, which is computed in f32 at least.
template <Tensor (*compute)(Node &, Tensor)>
Tensor lowerWidened(Node &node) {
  Tensor x = node.floats(0);
  return compute(node, x.widened()).to(x.element());
}

/// Applies a function along the node's axis. Before opset 13, that stands for all from it on.
Tensor applyAlongAxis(Node &node, function_ref<Tensor(const Tensor &, int64_t)> apply);
/// Keeps the digits of a logarithm near 0, which ap.log_softmax rounds away as PyTorch does.
Tensor computeLogSoftmax(const Tensor &x, int64_t dim);

void addActivations(Lowerings &table);
void addArithmetic(Lowerings &table);
void addAttention(Lowerings &table);
void addCaches(Lowerings &table);
void addControl(Lowerings &table);
void addCreation(Lowerings &table);
void addIndexing(Lowerings &table);
void addLosses(Lowerings &table);
void addMatmuls(Lowerings &table);
void addNorms(Lowerings &table);
void addQuantization(Lowerings &table);
void addRanges(Lowerings &table);
void addRecurrence(Lowerings &table);
void addReductions(Lowerings &table);
void addResize(Lowerings &table);
void addSampling(Lowerings &table);
void addSequences(Lowerings &table);
void addShapes(Lowerings &table);
void addSignals(Lowerings &table);
void addWindows(Lowerings &table);

} // namespace autopar::onnx

#endif // AUTOPAR_LIB_IMPORT_ONNX_NODE_H
