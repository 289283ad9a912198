// Changes a model's nodes, shapes and numbers. Changes to bytes alone mostly break a length or a
// name, and get no further than that.

#include "autopar/onnx.pb.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <set>

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t maxSize);

namespace autopar::onnx {
namespace {

constexpr int elementTypes = 30;

class Mutator {
public:
  explicit Mutator(unsigned seed) : random(seed) {}

  int draw(size_t count) { return static_cast<int>(random() % count); }

  void mutate(ModelProto &model) {
    GraphProto &graph = *model.mutable_graph();
    names = {""};
    for (const ValueProto &input : graph.input())
      names.push_back(input.name());
    for (const TensorProto &tensor : graph.initializer())
      names.push_back(tensor.name());
    for (const NodeProto &node : graph.node()) {
      names.insert(names.end(), node.output().begin(), node.output().end());
      if (seenNodes.size() < 1000 &&
          seenKinds.emplace(node.op_type(), node.attribute_size()).second)
        seenNodes.push_back(node);
    }
    if (draw(32) == 0)
      return pick(*model.mutable_opset_import()).set_version(9 + draw(21));
    switch (draw(8)) {
    case 0:
    case 1:
      return mutate(*pick(*graph.mutable_input()).mutable_type()->mutable_tensor());
    case 2:
    case 3:
      return mutate(pick(*graph.mutable_initializer()));
    case 4:
      return append(graph);
    default:
      if (model.functions_size() > 0 && draw(2) == 0)
        return mutate(pick(*pick(*model.mutable_functions()).mutable_node()));
      return mutate(pick(*graph.mutable_node()));
    }
  }

private:
  template <typename Item>
  Item &pick(google::protobuf::RepeatedPtrField<Item> &list) {
    return list.empty() ? *list.Add() : list[draw(list.size())];
  }

  int64_t change(int64_t value) {
    auto bits = static_cast<uint64_t>(value);
    uint64_t power = uint64_t{1} << (draw(4) == 0 ? 63 : draw(64));
    uint64_t small = draw(9) - 3;
    std::array choices = {small, small, small, bits + 1, bits - 1, -bits, power, power - 1};
    return static_cast<int64_t>(choices[draw(choices.size())]);
  }

  float drawFloat() {
    std::array choices = {0.0F, -1.0F, 0.3F, 2.0F, 1e-30F, 1e9F, 1e30F, INFINITY, -INFINITY, NAN};
    return choices[draw(choices.size())];
  }

  void mutate(google::protobuf::RepeatedField<int64_t> &numbers) {
    if (numbers.empty() || draw(8) == 0)
      return numbers.Add(change(1));
    if (draw(8) == 0)
      return numbers.RemoveLast();
    int64_t &number = numbers[draw(numbers.size())];
    number = change(number);
  }

  void mutate(ValueProto::TensorType &type) {
    auto &dims = *type.mutable_shape()->mutable_dim();
    if (draw(4) == 0)
      return type.set_element(draw(elementTypes));
    if (!dims.empty() && draw(6) == 0)
      return dims.RemoveLast();
    ValueProto::Dim &dim = draw(6) == 0 ? *dims.Add() : pick(dims);
    dim.set_size(change(dim.size()));
  }

  /// Numbers stay as many as the shape needs, or the tensor would be refused unread.
  void mutate(TensorProto &tensor) {
    if (draw(16) == 0)
      return draw(2) == 0 ? mutate(*tensor.mutable_dims())
                          : tensor.set_data_type(draw(elementTypes));
    if (tensor.float_data_size() > 0)
      return tensor.set_float_data(draw(tensor.float_data_size()), drawFloat());
    mutate(*tensor.mutable_int64_data());
    if (tensor.dims_size() == 1)
      tensor.set_dims(0, tensor.int64_data_size());
  }

  void mutate(AttributeProto &attribute) {
    switch (attribute.kind()) {
    case AttributeProto::FLOAT:
      return attribute.set_f(drawFloat());
    case AttributeProto::INT:
      return attribute.set_i(change(attribute.i()));
    case AttributeProto::INTS:
      return mutate(*attribute.mutable_ints());
    case AttributeProto::TENSOR:
      return mutate(*attribute.mutable_t());
    case AttributeProto::GRAPH:
      return mutate(pick(*attribute.mutable_g()->mutable_node()));
    default:
      return mutate(*attribute.mutable_s());
    }
  }

  void mutate(std::string &text) {
    size_t size = text.size();
    text.resize(size + 16);
    text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t *>(text.data()), size, text.size()));
  }

  void mutate(NodeProto &node) {
    const NodeProto &other = seenNodes.empty() ? node : seenNodes[draw(seenNodes.size())];
    int choice = draw(10);
    if (choice == 0)
      node.set_op_type(other.op_type());
    else if (choice == 1)
      node.add_input(names[draw(names.size())]);
    else if (choice == 2 && other.attribute_size() > 0)
      *node.add_attribute() = AttributeProto(other.attribute(draw(other.attribute_size())));
    else if (choice == 3 && node.metadata_size() > 0)
      mutate(*pick(*node.mutable_metadata()).mutable_value());
    else if (choice > 5 && node.attribute_size() > 0)
      mutate(pick(*node.mutable_attribute()));
    else
      pick(*node.mutable_input()) = names[draw(names.size())];
  }

  /// Feeds a node of another model from this one, and makes its result an output.
  void append(GraphProto &graph) {
    if (seenNodes.empty())
      return;
    NodeProto &node = *graph.add_node() = seenNodes[draw(seenNodes.size())];
    for (std::string &input : *node.mutable_input())
      input = names[draw(names.size())];
    node.clear_output();
    node.add_output("n" + std::to_string(graph.node_size()));
    pick(*graph.mutable_output()).set_name(node.output(0));
  }

  static inline std::vector<NodeProto> seenNodes;
  static inline std::set<std::pair<std::string, int>> seenKinds;
  std::minstd_rand random;
  std::vector<std::string> names;
};

} // namespace
} // namespace autopar::onnx

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t maxSize,
                                          unsigned seed) {
  autopar::onnx::Mutator mutator(seed);
  autopar::onnx::ModelProto model;
  if (mutator.draw(8) == 0 || !model.ParseFromArray(data, static_cast<int>(size)))
    return LLVMFuzzerMutate(data, size, maxSize);
  mutator.mutate(model);
  std::string bytes = model.SerializeAsString();
  if (bytes.size() > maxSize)
    return LLVMFuzzerMutate(data, size, maxSize);
  std::ranges::copy(bytes, data);
  return bytes.size();
}
