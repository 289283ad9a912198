#include "Graph.h"

#include "autopar/Dialect/Origin.h"
#include "llvm/Support/SaveAndRestore.h"

namespace autopar::onnx {
namespace {

const Lowerings &getLowerings() {
  static const Lowerings lowerings = [] {
    Lowerings table;
    for (auto *add : {addActivations,  addArithmetic, addAttention,  addCaches,     addControl,
                      addCreation,     addIndexing,   addLosses,     addMatmuls,    addNorms,
                      addQuantization, addRanges,     addRecurrence, addReductions, addResize,
                      addSampling,     addSequences,  addShapes,     addSignals,    addWindows})
      add(table);
    return table;
  }();
  return lowerings;
}

StringRef explainUnsupported(StringRef op) {
  if (llvm::is_contained({"Unique", "Compress", "NonMaxSuppression"}, op))
    return shapeDependsOnData;
  return "this op is not supported";
}

/// Adds the names that the nodes read, in their bodies too.
void collectUses(const Repeated<NodeProto> &nodes, llvm::StringSet<> &names) {
  for (const NodeProto &node : nodes) {
    names.insert_range(node.input());
    for (const AttributeProto &attribute : node.attribute()) {
      collectUses(attribute.g().node(), names);
      for (const ValueProto &output : attribute.g().output())
        names.insert(output.name());
    }
  }
}

/// A node of a body was refused, and has been reported.
struct BodyFailure {};

/// The names of a graph or of one call of a function.
struct Scope {
  /// The graph around a branch or a loop's body.
  const Scope *outer = nullptr;
  /// The attributes of the node that calls the function.
  const Attributes *attributes = nullptr;
  /// The location of the node that holds the branch or calls the function.
  std::optional<Location> location;
  int64_t opset;
  llvm::StringMap<Item> items;
  llvm::StringMap<const TensorProto *> initializers;
  llvm::StringMap<ap::GlobalOp> inputs;
};

class Walker {
public:
  Walker(const ModelProto &model, Entry &entry)
      : entry(entry), builder(entry.builder), checker(entry) {
    for (const FunctionProto &function : model.functions()) {
      functions[{function.domain(), function.name(), function.overload()}] = &function;
      collectUses(function.node(), usedNames);
      usedNames.insert_range(function.output());
    }
    collectUses(model.graph().node(), usedNames);
    for (const ValueProto &output : model.graph().output())
      usedNames.insert(output.name());
    usedNames.erase("");
    for (const ValueProto &input : model.graph().input())
      inputTypes[input.name()] = NarrowType::find(input.type().tensor().element());
  }

  Items runGraph(const GraphProto &graph, Scope scope) {
    require(graph.sparse_initializer().empty(), "sparse initializers are not supported");
    entry.budget.spend(graph.initializer_size() + graph.output_size());
    for (const TensorProto &tensor : graph.initializer())
      if (!scope.initializers.try_emplace(tensor.name(), &tensor).second)
        refuse("two initializers are named " + cite(tensor.name()));
    runNodes(graph.node(), scope);
    return llvm::map_to_vector<3>(
        graph.output(), [&](const ValueProto &output) { return lookUp(output.name(), scope); });
  }

  void reportFailures() const { failures.report("nodes"); }

private:
  /// A large constant, such as the mask of every layer, is built once.
  Tensor readInitializer(const TensorProto &tensor) {
    if (Tensor built = constants.lookup(&tensor))
      return built;
    Tensor x = entry.weights.readInitializer(builder, tensor);
    if (sizeOf(x) > 64 && !Value(x).getDefiningOp<ap::ReadOp>())
      constants[&tensor] = x;
    return x;
  }

  /// Weights and inputs are read where they are used, so that the read has that node's location.
  Item lookUp(StringRef name, const Scope &innermost) {
    if (name.empty())
      return {};
    for (const Scope *scope = &innermost; scope; scope = scope->outer) {
      if (auto found = scope->items.find(name); found != scope->items.end()) {
        if (const NodeProto *source = found->second.omittedBy)
          refuse("it needs " + cite(name) + ", an output of " + cite(source->op_type()) +
                 " that is not supported");
        return found->second;
      }
      if (const TensorProto *tensor = scope->initializers.lookup(name))
        return {.tensor = readInitializer(*tensor),
                .narrow = NarrowType::find(tensor->data_type())};
      if (ap::GlobalOp input = scope->inputs.lookup(name))
        return {.tensor = ap::read(builder, input), .narrow = inputTypes.lookup(name)};
    }
    refuse(cite(name) + " is not an input, an initializer or the output of an earlier node");
  }

  void runNodes(const Repeated<NodeProto> &nodes, Scope &scope) {
    constexpr int deepest = 48;
    llvm::SaveAndRestore nested(depth, depth + 1);
    require(depth <= deepest,
            "functions, branches and loops nest more than " + Twine(deepest) + " deep");
    for (const NodeProto &node : nodes) {
      entry.budget.spend(node.input_size() + node.output_size() + node.attribute_size());
      entry.budget.spendBytes(static_cast<int64_t>(node.ByteSizeLong()));
      std::optional<Location> own = findLocation(builder.getContext(), node);
      Location location = own.value_or(scope.location.value_or(builder.getUnknownLoc()));
      Items outputs(node.output_size(), Item{.hasFailed = true});
      try {
        builder.setLoc(own || scope.location ? location : guessLocation(node, scope));
        if (std::optional<Items> results = runNode(node, scope))
          outputs = std::move(*results);
      } catch (const Error &error) {
        if (entry.budget.isSpent())
          throw;
        record(node, location, error.what());
      }
      for (auto [name, item] : llvm::zip(node.output(), outputs))
        if (!name.empty() && (scope.initializers.contains(name) || scope.inputs.contains(name) ||
                              !scope.items.try_emplace(name, item).second))
          record(node, location, "its output " + cite(name) + " is already defined");
    }
  }

  /// Without the exporter's metadata, a node lies in the module of its weight, "h.0.fc.weight",
  /// or else where its first input was computed.
  Location guessLocation(const NodeProto &node, const Scope &scope) {
    Operation *source = nullptr;
    for (StringRef name : node.input()) {
      if (scope.initializers.contains(name) && name.contains('.'))
        return NameLoc::get(builder.getStringAttr(name.rsplit('.').first));
      if (Value value = scope.items.lookup(name).tensor; value && !source)
        source = value.getDefiningOp();
    }
    return source ? source->getLoc() : builder.getUnknownLoc();
  }

  void record(const NodeProto &node, Location location, const std::string &reason) {
    std::string place = describe(Site(location)), op = cite(node.op_type());
    std::string line = op.substr(1, op.size() - 2);
    if (!isStandardDomain(node.domain()))
      line += " of the domain " + cite(node.domain());
    if (!node.name().empty())
      line += ", node " + cite(node.name());
    else if (node.output_size() > 0)
      line += ", the node that gives " + cite(node.output(0));
    line += (place.empty() ? "" : ", at " + place) + ": " + reason;
    entry.budget.spend(std::ssize(line) / 8);
    ++failureCount;
    failures.add(node.op_type(), std::move(line));
  }

  Attributes resolveAttributes(const NodeProto &node, const Scope &scope) {
    Attributes attributes;
    for (const AttributeProto &attribute : node.attribute()) {
      const AttributeProto *value = &attribute;
      if (!attribute.reference().empty()) {
        require(scope.attributes, "an attribute refers to a function's, outside any function");
        value = scope.attributes->lookup(attribute.reference());
        entry.budget.spendBytes(value ? static_cast<int64_t>(value->ByteSizeLong()) : 0);
      }
      if (value && !attributes.try_emplace(attribute.name(), value).second)
        refuse("the attribute " + cite(attribute.name()) + " is given twice");
    }
    return attributes;
  }

  /// Returns nothing if an input has failed.
  std::optional<Items> runNode(const NodeProto &proto, const Scope &scope) {
    auto function = functions.find({proto.domain(), proto.op_type(), proto.overload()});
    bool isKnownDomain = proto.op_type() == "FlexAttention" ? proto.domain() == "ai.onnx.preview"
                                                            : isStandardDomain(proto.domain());
    Lowering lowering = isKnownDomain ? getLowerings().lookup(proto.op_type()) : nullptr;
    require(lowering || function != functions.end(), explainUnsupported(proto.op_type()));

    Operation *last = checker.getLastOp();
    Items inputs =
        llvm::map_to_vector<3>(proto.input(), [&](StringRef name) { return lookUp(name, scope); });
    Attributes attributes = resolveAttributes(proto, scope);
    if (function != functions.end())
      return call(*function->second, proto, inputs, std::move(attributes), scope.opset);
    if (llvm::any_of(inputs, [](const Item &item) { return item.hasFailed; }))
      return std::nullopt;
    auto runOwnBody = [&](const GraphProto &graph, const Items &arguments) {
      checker.checkAfter(last);
      Items results = runBody(graph, arguments, scope);
      last = checker.getLastOp();
      return results;
    };
    Node node(proto, std::move(inputs), std::move(attributes), entry,
              {runOwnBody, scope.opset, usedNames});
    try {
      Items outputs = node.finish(lowering(node));
      checker.checkAfter(last);
      return outputs;
    } catch (BodyFailure) {
      return std::nullopt;
    }
  }

  Items runBody(const GraphProto &graph, const Items &arguments, const Scope &outer) {
    Scope scope{&outer, outer.attributes, builder.getLoc(), outer.opset};
    entry.budget.spend(4 + graph.input_size());
    // Up to IR version 3, the initializers are listed after the inputs.
    require(graph.input_size() >= std::ssize(arguments) &&
                graph.input_size() <= std::ssize(arguments) + graph.initializer_size(),
            "its body needs " + Twine(arguments.size()) + " inputs, not " +
                Twine(graph.input_size()));
    for (auto [input, item] : llvm::zip(graph.input(), arguments))
      scope.items[input.name()] = item;
    int64_t failedBefore = failureCount;
    Items results = runGraph(graph, scope);
    builder.setLoc(*scope.location);
    if (failureCount > failedBefore ||
        llvm::any_of(results, [](const Item &item) { return item.hasFailed; }))
      throw BodyFailure();
    return results;
  }

  Items call(const FunctionProto &function, const NodeProto &node, const Items &inputs,
             Attributes attributes, int64_t opset) {
    require(node.input_size() <= function.input_size() &&
                node.output_size() <= function.output_size(),
            "it has more inputs or outputs than the function");
    entry.budget.spendBytes(static_cast<int64_t>(function.ByteSizeLong()));
    llvm::StringSet<> declared(llvm::from_range, function.attribute());
    for (const AttributeProto &otherwise : function.default_attribute()) {
      declared.insert(otherwise.name());
      attributes.try_emplace(otherwise.name(), &otherwise);
    }
    for (StringRef name : attributes.keys())
      if (!declared.contains(name))
        refuse("the function has no attribute " + cite(name));
    Scope scope{nullptr, &attributes, builder.getLoc(), getOpset(function.opset_import(), opset)};
    entry.budget.spend(function.input_size() + std::ssize(declared));
    for (auto [number, name] : llvm::enumerate(function.input()))
      scope.items[name] = number < inputs.size() ? inputs[number] : Item();
    runNodes(function.node(), scope);
    Items outputs;
    for (int number = 0; number < node.output_size(); ++number) {
      // An output that the function does not compute is an error only where it is used.
      auto found = scope.items.find(function.output(number));
      outputs.push_back(found != scope.items.end() ? found->second : Item{.omittedBy = &node});
    }
    return outputs;
  }

  Entry &entry;
  TensorBuilder &builder;
  std::map<std::tuple<StringRef, StringRef, StringRef>, const FunctionProto *> functions;
  llvm::StringSet<> usedNames;
  llvm::StringMap<const NarrowType *> inputTypes;
  Failures failures;
  int64_t failureCount = 0;
  DenseMap<const TensorProto *, Tensor> constants;
  int depth = 0;
  OpChecker checker;
};

} // namespace

Tensors lowerGraph(const ModelProto &model, const llvm::StringMap<ap::GlobalOp> &inputs,
                   Entry &entry) {
  Walker walker(model, entry);
  Items outputs;
  try {
    outputs = walker.runGraph(
        model.graph(), {.opset = getOpset(model.opset_import(), newestOpset), .inputs = inputs});
  } catch (const Error &) {
    walker.reportFailures();
    throw;
  }
  walker.reportFailures();
  Tensors tensors;
  for (auto [item, output] : llvm::zip_equal(outputs, model.graph().output())) {
    if (!item.tensor)
      refuse("the output " + cite(output.name()) + " is not a tensor");
    tensors.push_back(item.tensor);
  }
  return tensors;
}

} // namespace autopar::onnx
