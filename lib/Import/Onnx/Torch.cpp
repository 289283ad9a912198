#include "Torch.h"

#include "llvm/ADT/StringSet.h"

namespace autopar::onnx {

/// The strings of a Python list, "['a', 'b']".
static SmallVector<StringRef> getQuoted(StringRef text) {
  SmallVector<StringRef> pieces, strings;
  text.split(pieces, '\'');
  for (size_t number = 1; number < pieces.size(); number += 2)
    strings.push_back(pieces[number]);
  return strings;
}

/// The last frame of a Python traceback that is not PyTorch's own.
static Location findSourceLine(MLIRContext *context, StringRef trace) {
  StringRef file;
  unsigned line = 0;
  for (StringRef frame : llvm::split(trace, '\n')) {
    auto [path, rest] = frame.trim().split("\", line ");
    if (unsigned number = 0; path.consume_front("File \"") && !rest.consumeInteger(10, number) &&
                             !path.contains("/torch/") && !path.starts_with("<eval_with_key"))
      std::tie(file, line) = std::pair(path, number);
  }
  if (file.empty())
    return UnknownLoc::get(context);
  return FileLineColLoc::get(context, file, line, 0);
}

/// "/encoder/layers/layers.0/fc/Gemm" lies in "encoder.layers.0.fc": an element of a list repeats
/// the list's name.
static std::string getModuleOfName(StringRef name) {
  SmallVector<StringRef> parts;
  for (StringRef part : llvm::split(name.take_front(name.rfind('/')), '/')) {
    if (StringRef rest = part;
        !parts.empty() && rest.consume_front(parts.back()) && rest.starts_with("."))
      parts.pop_back();
    if (!part.empty())
      parts.push_back(part);
  }
  return llvm::join(parts, ".");
}

std::optional<Location> findLocation(MLIRContext *context, const NodeProto &node) {
  // The last scope is the op's own name.
  SmallVector<StringRef> scopes =
      getQuoted(findEntry(node.metadata(), "pkg.torch.onnx.name_scopes"));
  if (scopes.empty() && !StringRef(node.name()).contains('/'))
    return std::nullopt;
  std::string module = scopes.empty()      ? getModuleOfName(node.name())
                       : scopes.size() > 1 ? scopes[scopes.size() - 2].str()
                                           : "";
  Location line = findSourceLine(context, findEntry(node.metadata(), "pkg.torch.onnx.stack_trace"));
  return module.empty() ? line : NameLoc::get(StringAttr::get(context, module), line);
}

static StringRef getFxNode(const NodeProto &node) {
  return findEntry(node.metadata(), "pkg.torch.onnx.fx_node");
}

/// The names of the tensors that the node's ATen op takes.
static SmallVector<StringRef> getFxOperands(const NodeProto &node) {
  SmallVector<StringRef> names;
  for (StringRef piece :
       llvm::drop_begin(llvm::split(getFxNode(node).split("(args =").second, '%')))
    names.push_back(piece.take_front(piece.find_first_of(",)] ")));
  return names;
}

/// A `detach()` that the optimizer removed matters only if its operand depends on a parameter.
static bool findLostDetach(const GraphProto &graph, function_ref<bool(StringRef)> isParameter) {
  llvm::StringSet<> computed, trained;
  for (const NodeProto &node : graph.node()) {
    SmallVector<StringRef> operands = getFxOperands(node);
    auto isTrained = [&](StringRef name) { return trained.contains(name) || isParameter(name); };
    auto isLost = [&](StringRef name) {
      return name.starts_with("detach") && !computed.contains(name);
    };
    auto standsIn = [&](StringRef name) {
      return isTrained(name) && llvm::count(node.input(), name) > llvm::count(operands, name);
    };
    if (llvm::any_of(operands, isLost) && llvm::any_of(node.input(), standsIn))
      return true;
    computed.insert_range(node.output());
    if (llvm::any_of(node.input(), isTrained))
      trained.insert_range(node.output());
  }
  return false;
}

TorchNotes::TorchNotes(const ModelProto &model) {
  const GraphProto &graph = model.graph();
  // Its lines read "p_fc_weight: PARAMETER target='fc.weight'".
  StringRef signature =
      findEntry(graph.metadata(), "pkg.torch.export.ExportedProgram.graph_signature");
  for (StringRef line : llvm::split(signature.split("# outputs").first, '\n')) {
    auto [placeholder, rest] = line.split(": ");
    hasSignature |= rest.starts_with("USER_INPUT");
    bool isBuffer = rest.starts_with("BUFFER ") && !rest.contains("persistent=False");
    if (StringRef name = rest.split("target='").second.split('\'').first;
        !name.empty() && (isBuffer || rest.starts_with("PARAMETER "))) {
      origins[name] = isBuffer ? Origin::Buffer : Origin::Parameter;
      placeholders[placeholder] = name;
      hasSignature = true;
    }
  }

  auto isParameter = [&](StringRef name) { return getOrigin(name) == Origin::Parameter; };
  for (const ValueProto &value : graph.value_info())
    if (llvm::any_of(getQuoted(findEntry(value.metadata(), "pkg.onnxscript.optimizer.folded_from")),
                     isParameter))
      origins.try_emplace(value.name(), Origin::Derived);
  // A layer gains "fc.weight_bias" when a batch norm is folded into it.
  for (const TensorProto &tensor : graph.initializer())
    if (isParameter(StringRef(tensor.name()).rsplit('_').first))
      origins.try_emplace(tensor.name(), Origin::Derived);
  lostDetach = findLostDetach(graph, isParameter);
}

Origin TorchNotes::getOrigin(StringRef initializer) const {
  auto found = origins.find(initializer);
  return found != origins.end() ? found->second : hasSignature ? Origin::Constant : Origin::Unknown;
}

SmallVector<StringRef> getAtenArguments(const NodeProto &node, StringRef op) {
  StringRef call = getFxNode(node).split("[target=torch.ops.aten.").second;
  SmallVector<StringRef> arguments;
  if (call.consume_front(op) && call.starts_with("."))
    call.split("(args = (").second.split("), kwargs").first.split(arguments, ", ");
  return arguments;
}

SmallVector<StringRef> TorchNotes::getArguments(const NodeProto &node) const {
  return llvm::map_to_vector(getFxOperands(node),
                             [&](StringRef name) { return placeholders.lookup(name); });
}

static std::string transposeBytes(StringRef bytes, RankedTensorType type) {
  int64_t rows = type.getDimSize(0), columns = type.getDimSize(1);
  int64_t width = getByteWidth(type.getElementType());
  std::string result(bytes.size(), '\0');
  // A band of rows stays in the cache while its columns are read.
  constexpr int64_t band = 32;
  for (int64_t top = 0; top < rows && columns > 0; top += band)
    for (int64_t column = 0; column < columns; ++column)
      for (int64_t row = top; row < std::min(top + band, rows); ++row)
        std::memcpy(&result[(column * rows + row) * width],
                    bytes.data() + (row * columns + column) * width, width);
  return result;
}

void TorchNotes::restoreWeights(File &file, MLIRContext *context, Budget &budget) {
  GraphProto &graph = *file.getModel().mutable_graph();
  llvm::StringMap<const TensorProto *> stored;
  for (const TensorProto &tensor : graph.initializer())
    stored[tensor.name()] = &tensor;
  auto restore = [&](StringRef name, const TensorProto &source, bool transposes) {
    if (stored.contains(name))
      return;
    RankedTensorType type = getType(context, source);
    StringRef bytes = file.getBytes(source, type);
    budget.spendBytes(std::ssize(bytes));
    TensorProto &tensor = *graph.add_initializer();
    tensor.set_name(name.str());
    tensor.set_data_type(source.data_type());
    *tensor.mutable_dims() = source.dims();
    if (transposes)
      tensor.mutable_dims()->SwapElements(0, 1);
    tensor.set_raw_data(transposes ? transposeBytes(bytes, type) : bytes.str());
    stored[name] = &tensor;
  };

  std::vector<NodeProto *> order;
  for (int number = 0, count = graph.node_size(); number < count; ++number) {
    NodeProto &node = *graph.mutable_node(number);
    SmallVector<StringRef> arguments = getArguments(node);
    // A Linear may be a MatMul and then an Add, and both nodes list all of its arguments.
    if (getFxNode(node).contains("aten.linear.") && arguments.size() > 1 &&
        node.op_type() != "Gemm")
      arguments = {node.op_type() != "Add" ? arguments[1]
                   : arguments.size() > 2  ? arguments[2]
                                           : ""};
    llvm::erase(arguments, "");
    budget.spend(std::ssize(arguments) * node.input_size());
    SmallVector<std::string *> strangers;
    for (std::string &input : *node.mutable_input())
      if (stored.contains(input) && !llvm::is_contained(arguments, input))
        strangers.push_back(&input);

    if (node.op_type() == "MatMul" && getFxNode(node).contains("aten.linear.") &&
        arguments.size() == 1 && !strangers.empty() && node.input_size() == 2 &&
        strangers.back() == node.mutable_input(1) && stored[node.input(1)]->dims_size() == 2) {
      restore(arguments[0], *stored[node.input(1)], /*transposes=*/true);
      NodeProto &transpose = *order.emplace_back(graph.add_node());
      transpose.set_op_type("Transpose");
      transpose.add_input(arguments[0].str());
      node.set_input(1, (arguments[0] + " transposed for node " + Twine(number)).str());
      transpose.add_output(node.input(1));
      *transpose.mutable_metadata() = node.metadata();
    } else {
      // An argument that the node does not read has been merged with the one that it reads instead.
      llvm::erase_if(arguments,
                     [&](StringRef name) { return llvm::is_contained(node.input(), name); });
      llvm::erase_if(strangers, [&](std::string *name) {
        return getOrigin(*name) != Origin::Parameter && getOrigin(*name) != Origin::Buffer;
      });
      if (strangers.size() == arguments.size()) {
        for (auto [input, name] : llvm::zip_equal(strangers, arguments)) {
          restore(name, *stored[*input], /*transposes=*/false);
          *input = name;
        }
      }
      for (StringRef name : arguments)
        if (getOrigin(name) == Origin::Parameter)
          lost.insert(name.str());
    }
    order.push_back(&node);
  }
  llvm::copy(order, graph.mutable_node()->pointer_begin());
  std::erase_if(lost, [&](const std::string &name) { return stored.contains(name); });
}

} // namespace autopar::onnx
