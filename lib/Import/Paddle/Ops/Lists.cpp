// The ops that only pass tensors on: lists, arrays, copies and annotations.

#include "Import/Formulas/Shapes.h"
#include "Import/Paddle/Annotations.h"
#include "Import/Paddle/Node.h"

namespace autopar::paddle {

static Tensor passList(Node &node) {
  node.ignore("output");
  node.setResult(0, node.has("x") ? node.list("x") : Tensors());
  return {};
}

static Tensor lowerUnpack(Node &node) {
  Tensors parts = node.list("x");
  require(parts.size() == node.op.results.size(), "the list does not fit its results");
  for (auto [number, part] : llvm::enumerate(parts))
    node.setResult(number, {part});
  return {};
}

static Tensor getElement(const Tensors &parts, int64_t at) {
  require(at >= -std::ssize(parts) && at < std::ssize(parts),
          "a list of " + Twine(parts.size()) + " has no position " + Twine(at));
  return parts[at < 0 ? at + std::ssize(parts) : at];
}

static Tensor lowerArrayWrite(Node &node) {
  Tensors parts = node.list("array");
  int64_t at = node.integer("i");
  require(at >= 0 && at <= std::ssize(parts),
          "a list of " + Twine(parts.size()) + " cannot be written at " + Twine(at));
  parts.resize(std::max<size_t>(parts.size(), at + 1));
  parts[at] = node.any("x");
  node.setResult(0, parts);
  return {};
}

static Tensor join(Node &node, bool stacks) {
  Tensors parts = node.list("x");
  require(!parts.empty(), "the list is empty");
  if (stacks)
    return stack(parts, toDim(node.integer("axis", 0), parts[0].rank() + 1));
  // Older versions have no scalars, and join single numbers.
  for (Tensor &part : parts)
    part = part.rank() == 0 ? part.reshape(1) : part;
  return concat(parts, toDim(node.integer("axis", 0), parts[0].rank()));
}

/// The result of the branch that a legacy `cond` has taken.
static Tensor lowerSelectInput(Node &node) {
  const Variables &choices = node.variables("x");
  int64_t taken = node.integer("mask");
  require(taken >= 0 && taken < std::ssize(choices), "its mask names no operand");
  node.setResult(0, node.entry.get(choices[taken]).tensors);
  return {};
}

static Tensor lowerAnnotation(Node &node) {
  Tensor x = node.input("x");
  require(node.op.placement != nullptr, "it has no placement");
  const Placement &placement = *node.op.placement;
  ap::GlobalOp global = node.op.name == "shard_tensor" ? node.entry.findGlobal(x) : nullptr;
  if (!global || x.rank() == 0 || !placeGlobal(global, placement))
    return constrain(x, placement);
  return x;
}

static Tensor lowerAssert(Node &node) {
  node.ignore("data summarize");
  ap::AssertOp::create(node.builder, node.input("cond").to(node.builder.getI1Type()),
                       "an assertion of the model failed");
  return {};
}

void addLists(Lowerings &table) {
  table["combine"] = {"x*", passList};
  table["assign"] = table["assign_out"] = table["memcpy"] = {"x output", passList};
  table["unpack"] = {"x", lowerUnpack};
  table["share_data"] = {"x", [](Node &node) { return node.entry.stopGradient(node.any("x")); }};
  table["concat"] = {"x axis", [](Node &node) { return join(node, /*stacks=*/false); }};
  table["stack"] = {"x", [](Node &node) { return join(node, /*stacks=*/true); }};
  table["create_array"] = {"", [](Node &node) {
                             node.ignore("dtype");
                             return passList(node);
                           }};
  table["array_write"] = {"array x i", lowerArrayWrite};
  table["array_read"] = table["slice_array_dense"] = {
      "array i", [](Node &node) { return getElement(node.list("array"), node.integer("i")); }};
  table["array_length"] = {
      "x", [](Node &node) { return buildIntegers(node.builder, 1, std::ssize(node.list("x"))); }};
  table["array_to_tensor"] = {"x", [](Node &node) { return join(node, node.flag("use_stack")); }};
  table["select_input"] = {"", lowerSelectInput};
  table["shard_tensor"] = table["reshard"] = {"x", lowerAnnotation};
  table["assert"] = {"cond data", lowerAssert};
}

} // namespace autopar::paddle
