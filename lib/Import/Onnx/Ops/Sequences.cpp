// Sequences and optional values, which exist only at import.

#include "Import/Formulas/Shapes.h"
#include "Import/Onnx/Node.h"

namespace autopar::onnx {

static Tensor give(Node &node, Item item) {
  node.setOutput(0, std::move(item));
  return {};
}

/// An input that counts from the start or the end of the sequence. It may be `spare` past the end.
static int64_t getPosition(Node &node, int number, int64_t spare) {
  int64_t count = std::ssize(node.sequence(0));
  int64_t at = node.has(number) ? node.integer(number) : count - 1 + spare;
  require(at >= -count && at < count + spare,
          "a sequence of " + Twine(count) + " has no position " + Twine(at));
  return at < 0 ? at + count : at;
}

static Tensor lowerConcatFromSequence(Node &node) {
  Tensors parts = node.sequence(0);
  require(!parts.empty(), "the sequence is empty");
  bool stacks = node.getFlag("new_axis");
  int64_t rank = parts[0].rank(), dim = toDim(node.getInt("axis"), stacks ? rank + 1 : rank);
  return stacks ? stack(parts, dim) : concat(parts, dim);
}

void addSequences(Lowerings &table) {
  table["ConcatFromSequence"] = lowerConcatFromSequence;
  table["SequenceConstruct"] = [](Node &node) { return give(node, asSequence(node.all())); };
  table["SequenceEmpty"] = [](Node &node) {
    node.getInt("dtype", 0);
    return give(node, asSequence({}));
  };
  table["SequenceLength"] = [](Node &node) {
    return buildIntegers(node.builder, {}, std::ssize(node.sequence(0)));
  };
  table["SequenceAt"] = [](Node &node) {
    node.any(1);
    return node.sequence(0)[getPosition(node, 1, 0)];
  };
  table["SequenceInsert"] = [](Node &node) {
    Tensors parts = node.sequence(0);
    parts.insert(parts.begin() + getPosition(node, 2, 1), node.any(1));
    return give(node, asSequence(std::move(parts)));
  };
  table["SequenceErase"] = [](Node &node) {
    Tensors parts = node.sequence(0);
    parts.erase(parts.begin() + getPosition(node, 1, 0));
    return give(node, asSequence(std::move(parts)));
  };

  // An optional value is its content, or else like an input that is left out.
  table["Optional"] = [](Node &node) {
    node.find("type", AttributeProto::OTHER);
    return give(node, node.item(0));
  };
  table["OptionalHasElement"] = [](Node &node) {
    node.ignore(0);
    return buildIntegers(node.builder, {}, node.has(0) ? 1 : 0).to(node.builder.getI1Type());
  };
  table["OptionalGetElement"] = [](Node &node) {
    require(node.has(0), "the optional value is empty");
    return give(node, node.item(0));
  };
}

} // namespace autopar::onnx
