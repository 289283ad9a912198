#include "Node.h"

#include <cmath>

namespace autopar::paddle {

/// These choose a device or a kernel, or describe the op to Paddle's own passes.
constexpr StringRef hints =
    "place place_type force_cpu op_role op_role_var op_namescope op_device op_dist_attr chunk_id "
    "with_quant_attr stop_gradient persistable is_test name use_mkldnn use_onednn use_cudnn "
    "use_addto use_quantizer mkldnn_data_type onednn_data_type exhaustive_search workspace_size_mb "
    "in_dtype infer_flags scale_in scale_in_eltwise scale_out scale_weights scale_x scale_y "
    "diag_val x_data_format y_data_format out_threshold force_fp32_output";
/// Inference passes set these. Each is harmless while it is false, 0 or empty.
constexpr StringRef switches =
    "act fuse_activation fuse_alpha fuse_beta fuse_brelu fuse_relu fuse_relu_before_depthwise_conv "
    "fuse_residual_connection fuse_with_relu fused_reshape_out fused_reshape_x fused_reshape_y "
    "fused_transpose_out fused_transpose_x fused_transpose_y is_distributed remote_prefetch "
    "trainer_id height_sections epmap table_names diag_num diag_step";

static bool isListed(StringRef list, StringRef name) {
  return llvm::is_contained(llvm::split(list, ' '), name);
}

Node::Node(const Op &op, Entry &entry)
    : op(op), entry(entry), builder(entry.builder),
      results(op.results.size(), Item{.omittedBy = &op}) {}

void Node::finish(const Tensor &first) {
  if (first)
    setResult(0, {first});
  for (const auto &[name, argument] : op.arguments) {
    bool isOff = argument.variables.empty() && argument.text.value_or("").empty() &&
                 llvm::all_of(argument.numbers, [](Number x) { return x == 0; });
    if (!read.contains(name) && !isListed(hints, name) && !(isOff && isListed(switches, name)))
      refuse((argument.variables.empty() ? "the attribute " : "the operand ") + cite(name) +
             " is not supported");
  }
  for (auto [number, variables, item] : llvm::enumerate(op.results, results)) {
    // A list's own flag says nothing of its tensors.
    if (number < op.stopsGradient.size() && op.stopsGradient[number] && op.name != "combine" &&
        !StringRef(op.name).starts_with("array_write"))
      for (Tensor &x : item.tensors)
        x = entry.stopGradient(x);
    require(variables.size() <= 1 || item.omittedBy || item.tensors.size() == variables.size(),
            "it gives " + Twine(item.tensors.size()) + " tensors, but has " +
                Twine(variables.size()) + " results");
    for (auto [position, variable] : llvm::enumerate(variables))
      entry.set(variable,
                variables.size() == 1 || item.omittedBy ? item : Item{{item.tensors[position]}});
  }
}

bool Node::isUsed(size_t result) const {
  return result < op.results.size() &&
         llvm::any_of(
             op.results[result],
             [&](Variable variable) { return entry.program.used.contains(variable); });
}

void Node::setResult(size_t number, Tensors tensors) {
  if (number < results.size())
    results[number] = {std::move(tensors)};
}

bool Node::trains() { return entry.isTraining && !(entry.program.keepsModes && flag("is_test")); }

const Argument &Node::get(StringRef name) {
  auto found = op.arguments.find(name);
  if (found == op.arguments.end())
    refuse(cite(name) + " is missing");
  read.insert(name);
  return found->second;
}

const Variables &Node::variables(StringRef name) { return get(name).variables; }

void Node::ignore(StringRef names) { read.insert_range(llvm::split(names, ' ')); }

// Tensors

Tensors Node::list(StringRef name) {
  Tensors tensors;
  for (Variable variable : variables(name)) {
    Item item = entry.get(variable);
    if (item.omittedBy)
      refuse(cite(name) + " is a result of " + cite(item.omittedBy->savedName) +
             " that is not supported");
    llvm::append_range(tensors, item.tensors);
  }
  return tensors;
}

Tensor Node::any(StringRef name) {
  Tensors tensors = list(name);
  if (tensors.size() != 1)
    refuse(cite(name) + (tensors.empty() ? " has no value in the file" : " is not one tensor"));
  return tensors[0];
}

Tensor Node::input(StringRef name) {
  Tensor x = any(name);
  if (sizeOf(x) == 0)
    refuse(cite(name) + " has no elements");
  return x;
}

Tensor Node::floats(StringRef name) {
  Tensor x = input(name);
  if (!x.element().isFloat())
    refuse(cite(name) + " holds " + show(x.element()) + ", not floating-point numbers");
  return x;
}

Tensor Node::indices(StringRef name) {
  Tensor x = input(name);
  if (x.element().isFloat() || x.element().isInteger(1))
    refuse(cite(name) + " holds " + show(x.element()) + ", not integers");
  return x.to(builder.getI64Type());
}

Tensor buildFull(TensorBuilder &builder, RankedTensorType type, Number value) {
  checkShape(type.getShape());
  Type element = type.getElementType();
  if (element.isInteger(1))
    value = value != 0 ? 1 : 0;
  else if (!element.isFloat())
    // The largest int64 reaches a file as a double, which has rounded it up.
    value = toInteger(value == 0x1p63L ? value - 1 : value);
  return buildConstant(builder, {type.clone(Dims()), {value}}).broadcastLeading(type.getShape());
}

Tensor Node::fill(StringRef name, RankedTensorType type) {
  if (variables(name).empty() || entry.folder.find(any(name)))
    return buildFull(builder, type, number(name));
  checkShape(type.getShape());
  require(sizeOf(any(name)) == 1, cite(name) + " is not one number");
  return entry.stopGradient(any(name))
      .reshape({})
      .to(type.getElementType())
      .broadcastLeading(type.getShape());
}

// Values that are known at import

std::vector<Number> Node::numbers(StringRef name) {
  const Argument &argument = get(name);
  require(!argument.text, cite(name) + " is text, not numbers");
  std::vector<Number> values = argument.numbers;
  for (const Tensor &x : list(name)) {
    if (sizeOf(x) == 0)
      continue;
    // A shape may be kept in a small tensor of the layer.
    ap::GlobalOp global = entry.findGlobal(x);
    const Weight *weight = entry.program.weights.lookup(global);
    if (weight && global.getKind() != ap::GlobalKind::Parameter && !weight->bytes.empty() &&
        sizeOf(x) <= 64) {
      entry.program.fixed.insert(global);
      llvm::append_range(values, Array::fromBytes(x.type(), weight->bytes).values);
      continue;
    }
    const Array *array = entry.folder.find(x);
    if (!array)
      refuse(cite(name) + " " + entry.folder.explain(x) +
             "; shapes and control flow are static, so it must be known at import");
    llvm::append_range(values, array->values);
    entry.budget.spend(sizeOf(x) / 8);
  }
  return values;
}

Number Node::number(StringRef name) {
  std::vector<Number> values = numbers(name);
  require(values.size() == 1, cite(name) + " is not one number");
  return values[0];
}

double Node::real(StringRef name, double otherwise) {
  return has(name) ? static_cast<double>(number(name)) : otherwise;
}

Dims Node::integers(StringRef name) { return llvm::map_to_vector(numbers(name), toInteger); }

Dims Node::integers(StringRef name, ArrayRef<int64_t> otherwise) {
  return has(name) ? integers(name) : Dims(otherwise);
}

StringRef Node::text(StringRef name) {
  const std::optional<std::string> &own = get(name).text;
  if (!own)
    refuse(cite(name) + " is not text");
  return *own;
}

StringRef Node::choice(StringRef name, ArrayRef<StringRef> choices) {
  StringRef own = has(name) ? text(name) : choices.front();
  if (!llvm::is_contained(choices, own))
    refuse(name + " " + cite(own) + " is not supported; it may be " + llvm::join(choices, ", "));
  return own;
}

Type Node::element(StringRef name, Type otherwise) {
  if (!has(name))
    return otherwise;
  if (!get(name).text)
    return integer(name) < 0 ? otherwise : getElementType(builder.getContext(), integer(name));
  return text(name).starts_with("Undefined") ? otherwise
                                             : getElementType(builder.getContext(), text(name));
}

ChannelOrder::ChannelOrder(Node &node) {
  StringRef format = node.choice("data_format", {"NCHW", "NC", "NCL", "NCW", "NCDHW", "AnyLayout",
                                                 "NLC", "NWC", "NHWC", "NDHWC"});
  isLast = format.ends_with("C");
}

Tensor ChannelOrder::enter(const Tensor &x) const {
  require(x.rank() >= 2, "it needs an input with a batch and channels");
  Dims order = dimRange(0, x.rank());
  if (isLast)
    std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return x.transpose(order);
}

} // namespace autopar::paddle
