#include "Node.h"

namespace autopar::onnx {

Node::Node(const NodeProto &proto, Items given, Attributes attributes, Entry &entry,
           const Surroundings &surroundings)
    : Surroundings(surroundings), proto(proto), entry(entry), builder(entry.builder),
      inputs(std::move(given)), outputs(proto.output_size(), Item{.omittedBy = &proto}),
      isRead(inputs.size()), attributes(std::move(attributes)) {
  turnAttributesIntoInputs();
}

/// Later opsets made inputs of these attributes, and the lowerings know only that form.
void Node::turnAttributesIntoInputs() {
  struct Moved {
    StringLiteral op, name;
    int64_t since;
    int number;
    AttributeProto::Kind kind = AttributeProto::INTS;
  };
  static constexpr Moved all[] = {{"Slice", "starts", 10, 1},
                                  {"Slice", "ends", 10, 2},
                                  {"Slice", "axes", 10, 3},
                                  {"TopK", "k", 10, 1, AttributeProto::INT},
                                  {"Pad", "pads", 11, 1},
                                  {"Pad", "value", 11, 2, AttributeProto::FLOAT},
                                  {"Clip", "min", 11, 1, AttributeProto::FLOAT},
                                  {"Clip", "max", 11, 2, AttributeProto::FLOAT},
                                  {"Split", "split", 13, 1},
                                  {"Squeeze", "axes", 13, 1},
                                  {"Unsqueeze", "axes", 13, 1}};
  for (const auto &[op, name, since, number, kind] : all) {
    const AttributeProto *given =
        opset < since && op == proto.op_type() ? find(name, kind) : nullptr;
    if (!given)
      continue;
    require(!has(number), "it has both the attribute '" + name + "' and " + describeInput(number));
    inputs.resize(std::max(countInputs(), number + 1));
    isRead.resize(inputs.size());
    Dims numbers = kind == AttributeProto::INTS ? getInts(name) : Dims{given->i()};
    inputs[number] = {kind == AttributeProto::FLOAT
                          ? Tensor::splat(builder, any(0).type().clone(Dims()), given->f())
                          : buildIntegers(builder, std::ssize(numbers), numbers)};
  }
}

Items Node::finish(const Tensor &first) {
  // ONNX allows a narrow type only for the ops that move elements, and for those that convert.
  if (first)
    setOutput(0, {.tensor = first,
                  .narrow = has(0) && inputs[0].narrow && first.element() == any(0).element()
                                ? inputs[0].narrow
                                : nullptr});
  for (int number = 0; number < countInputs(); ++number)
    if (has(number) && !isRead[number])
      refuse(describeInput(number) + " is not supported");
  for (StringRef name : attributes.keys())
    if (!readAttributes.contains(name))
      refuse("the attribute " + cite(name) + " is not supported");
  return std::move(outputs);
}

void Node::setOutput(int number, Item item) {
  if (number < countOutputs())
    outputs[number] = std::move(item);
}

// Inputs

std::string Node::describeInput(int number) const {
  return "input " + std::to_string(number) +
         (has(number) && number < proto.input_size() ? " (" + cite(proto.input(number)) + ")" : "");
}

bool Node::has(int number) const {
  return number < countInputs() && (inputs[number].tensor || inputs[number].sequence);
}

Item Node::item(int number) {
  if (!has(number))
    return {};
  isRead[number] = true;
  return inputs[number];
}

Tensor Node::any(int number) {
  Tensor x = item(number).tensor;
  if (!x)
    refuse(describeInput(number) + (has(number) ? " is not a tensor" : " is missing"));
  return x;
}

Tensors Node::all() {
  Tensors tensors{any(0)};
  for (int number = 1; number < countInputs(); ++number)
    tensors.push_back(any(number));
  return tensors;
}

Tensor Node::input(int number) {
  Tensor x = any(number);
  if (sizeOf(x) == 0)
    refuse(describeInput(number) + " has no elements");
  return x;
}

Tensor Node::floats(int number) {
  Tensor x = input(number);
  if (!x.element().isFloat())
    refuse(describeInput(number) + " holds " + show(x.element()) + ", not floating-point numbers");
  return x;
}

Tensor Node::indices(int number) {
  Tensor x = any(number);
  if (x.element().isFloat() || x.element().isInteger(1))
    refuse(describeInput(number) + " holds " + show(x.element()) + ", not integers");
  return x.to(builder.getI64Type());
}

const Tensors &Node::sequence(int number) {
  if (!item(number).sequence)
    refuse(describeInput(number) + " is not a sequence");
  entry.budget.spend(std::ssize(*inputs[number].sequence) / 8);
  return *inputs[number].sequence;
}

Array Node::known(const Tensor &x, StringRef subject) {
  if (sizeOf(x) == 0)
    return {x.type()};
  if (std::optional<Array> weight = entry.weights.fix(x))
    return *weight;
  const Array *array = entry.folder.find(x);
  if (!array)
    refuse(subject + " " + entry.folder.explain(x) +
           "; shapes and control flow are static, so it must be known at import");
  entry.budget.spend(sizeOf(x) / 8);
  return *array;
}

Dims Node::integers(int number) {
  Array array = known(number);
  if (array.type.getElementType().isFloat() || array.type.getRank() > 1)
    refuse(describeInput(number) + " is a " + show(array.type) + ", not a list of integers");
  return llvm::map_to_vector(array.values, [](Number value) {
    return static_cast<int64_t>(std::min<Number>(value, INT64_MAX));
  });
}

Number Node::scalar(int number) {
  Array array = known(number);
  if (array.values.size() != 1)
    refuse(describeInput(number) + " is a " + show(array.type) + ", not one number");
  return array.values[0];
}

int64_t Node::integer(int number) {
  Number value = scalar(number);
  if (!(value >= -0x1p63L && value < 0x1p63L))
    refuse(describeInput(number) + " is out of range");
  return static_cast<int64_t>(value);
}

// Attributes

const AttributeProto *Node::find(StringRef name, AttributeProto::Kind kind) {
  readAttributes.insert(name);
  const AttributeProto *attribute = attributes.lookup(name);
  if (attribute && attribute->kind() != kind)
    refuse("the attribute '" + name + "' must be of type " + AttributeProto::Kind_Name(kind));
  return attribute;
}

const AttributeProto &Node::get(StringRef name, AttributeProto::Kind kind) {
  const AttributeProto *attribute = find(name, kind);
  if (!attribute)
    refuse("the attribute '" + name + "' is missing");
  return *attribute;
}

int64_t Node::getInt(StringRef name, int64_t otherwise) {
  const AttributeProto *attribute = find(name, AttributeProto::INT);
  return attribute ? attribute->i() : otherwise;
}

double Node::getFloat(StringRef name, double otherwise) {
  const AttributeProto *attribute = find(name, AttributeProto::FLOAT);
  return attribute ? attribute->f() : otherwise;
}

Dims Node::getInts(StringRef name, ArrayRef<int64_t> otherwise) {
  const AttributeProto *attribute = find(name, AttributeProto::INTS);
  return attribute ? Dims(attribute->ints().begin(), attribute->ints().end()) : Dims(otherwise);
}

StringRef Node::getChoice(StringRef name, ArrayRef<StringRef> choices) {
  const AttributeProto *attribute = find(name, AttributeProto::STRING);
  if (attribute && !llvm::is_contained(choices, attribute->s()))
    refuse(name + " " + cite(attribute->s()) + " is not supported; it may be " +
           llvm::join(choices, ", "));
  return attribute ? attribute->s() : choices.front();
}

Type Node::getPrecision(StringRef name, Type element) {
  // Composite ops compute in f32 at least.
  const AttributeProto *attribute = find(name, AttributeProto::INT);
  Type least = attribute ? getElementType(builder.getContext(), attribute->i()) : element;
  return least.isF64() ? least : element;
}

} // namespace autopar::onnx
